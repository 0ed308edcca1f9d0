//! Checks the arguments that come from C, and turns errors and panics into a last error and a log line.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// cbindgen:ignore
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// glog's number for the severity of an error.
const ERROR_SEVERITY: c_int = 2;

/// Receives a log message of `message_length` bytes, on the thread whose call failed.
pub type PD_GlogRedirectCallback = Option<
    unsafe extern "C" fn(
        severity: c_int,
        file: *const c_char,
        line: c_int,
        message: *const c_char,
        message_length: usize,
        user_data: *mut c_void,
    ),
>;

static MIN_LOG_LEVEL: AtomicI32 = AtomicI32::new(0);

/// The callback, and the address that is its user data.
static LOG_CALLBACK: Mutex<(PD_GlogRedirectCallback, usize)> = Mutex::new((None, 0));

thread_local! {
    static LAST_ERROR: RefCell<Option<CString>> = const { RefCell::new(None) };
}

/// A panic leaves no data that later calls could misread, so poisoning is ignored.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn create_c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Paddle throws on an error, so existing programs rarely check results. They would not see a silent one.
fn log_error(message: &CStr) {
    if MIN_LOG_LEVEL.load(Ordering::Relaxed) > ERROR_SEVERITY {
        return;
    }
    let (callback, address) = *lock(&LOG_CALLBACK);
    let Some(callback) = callback else {
        let _ = writeln!(std::io::stderr(), "sampan: {}", message.to_string_lossy());
        return;
    };
    let user_data = std::ptr::with_exposed_provenance_mut(address);
    // SAFETY: the caller of `PD_SetGlogRedirectCallback` keeps both valid, and the strings outlive the call.
    unsafe {
        callback(
            ERROR_SEVERITY,
            c"sampan".as_ptr(),
            0,
            message.as_ptr(),
            message.count_bytes(),
            user_data,
        )
    }
}

/// Runs the body of an exported function. On an error or a panic, it returns zero, false or null.
pub fn guard_call<T: Default>(body: impl FnOnce() -> Result<T>) -> T {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| {
        Err("an internal error occurred, and its panic message is on standard error".into())
    });
    let message = outcome
        .as_ref()
        .err()
        .map(|error| create_c_string(&error.to_string()));
    if let Some(message) = &message {
        log_error(message);
    }
    // The slot is gone if C calls from one of its own thread-local destructors.
    let _ = LAST_ERROR.try_with(|slot| slot.replace(message));
    outcome.unwrap_or_default()
}

pub fn require_handle<T>(handle: Option<T>, name: &str) -> Result<T> {
    handle.ok_or_else(|| format!("{name} is null").into())
}

/// # Safety
/// `text` is null or a string that outlives the result.
pub unsafe fn borrow_string<'a>(text: *const c_char, name: &str) -> Result<&'a CStr> {
    require_handle((!text.is_null()).then_some(()), name)?;
    // SAFETY: it is not null, so it is a string by the contract.
    Ok(unsafe { CStr::from_ptr(text) })
}

/// # Safety
/// `data` is null or has `count` elements that outlive the result.
pub unsafe fn borrow_slice<'a, T>(data: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    require_handle((!data.is_null()).then_some(()), name)?;
    if !data.is_aligned() || count > isize::MAX as usize / size_of::<T>() {
        return Err(format!("{name} is not an aligned array of {count} elements").into());
    }
    // SAFETY: it is neither null nor misaligned, and has `count` elements by the contract.
    Ok(unsafe { slice::from_raw_parts(data, count) })
}

/// Returns why this thread's latest call failed, or an empty string if it succeeded. The string is valid until
/// the thread's next call. A `Destroy` function does not count as a call.
#[unsafe(no_mangle)]
pub extern "C" fn sampan_get_last_error() -> *const c_char {
    let message = LAST_ERROR.try_with(|slot| slot.borrow().as_deref().map(CStr::as_ptr));
    message.ok().flatten().unwrap_or(c"".as_ptr())
}

/// PaddleSharp's name for `sampan_get_last_error`.
#[unsafe(no_mangle)]
pub extern "C" fn PD_GetLastError() -> *const c_char {
    sampan_get_last_error()
}

/// Returns 1 if this thread's latest call failed, and otherwise 0.
#[unsafe(no_mangle)]
pub extern "C" fn PD_GetLastErrorCode() -> c_int {
    LAST_ERROR
        .try_with(|slot| slot.borrow().is_some().into())
        .unwrap_or(0)
}

/// Only errors are logged, and a `level` of 3 or more silences them.
#[unsafe(no_mangle)]
pub extern "C" fn PD_SetGlogMinLogLevel(level: c_int) {
    guard_call(|| {
        MIN_LOG_LEVEL.store(level, Ordering::Relaxed);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn PD_GetGlogMinLogLevel() -> c_int {
    guard_call(|| Ok(MIN_LOG_LEVEL.load(Ordering::Relaxed)))
}

/// Sends the log to `callback`, or to standard error if it is null. Both arguments must stay valid, on any
/// thread, until they are replaced.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn PD_SetGlogRedirectCallback(
    callback: PD_GlogRedirectCallback,
    user_data: *mut c_void,
) {
    guard_call(|| {
        *lock(&LOG_CALLBACK) = (callback, user_data.expose_provenance());
        Ok(())
    })
}
