//! A process-wide cache of large idle buffers and arenas.
//!
//! Writing to pages that are already mapped is several times as fast as faulting in new ones.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};

use sampan_cpu::Buffer;

/// The budget of output buffers, and separately of arenas. The most recently used item of each kind
/// is kept whatever its size, so that a repeated call stays fast.
const MAX_CACHED_BYTES: usize = 32 << 20;
/// The allocator reuses smaller buffers well enough.
pub const MIN_CACHED_BUFFER_BYTES: usize = 64 << 10;
const MAX_CACHED_ITEMS: usize = 64;

/// The consumers that may reuse a cached item.
#[derive(Clone, Copy, PartialEq)]
enum Owner {
    /// The buffer of a dropped output, which any plan can reuse.
    Shared,
    Plan(u64),
}

struct Item {
    owner: Owner,
    byte_count: usize,
    memory: Box<dyn Any + Send>,
}

/// The most recently used comes last.
static ITEMS: Mutex<VecDeque<Item>> = Mutex::new(VecDeque::new());

/// Tries to lock `mutex`, which is only ever held briefly. Giving up avoids a deadlock in a child
/// that was forked while its parent held the lock.
pub fn try_lock_briefly<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    for _ in 0..1000 {
        match mutex.try_lock() {
            Ok(guard) => return Some(guard),
            Err(_) => std::thread::yield_now(),
        }
    }
    None
}

fn insert(item: Item) {
    // Declared first, so that it is freed after the lock is released.
    let mut evicted = Vec::new();
    let Some(mut items) = try_lock_briefly(&ITEMS) else {
        return;
    };
    // An output buffer and an arena serve the same call, so neither evicts the other.
    let is_same_kind =
        |other: &Item| (other.owner == Owner::Shared) == (item.owner == Owner::Shared);
    let mut byte_count = item.byte_count
        + items
            .iter()
            .filter(|other| is_same_kind(other))
            .map(|other| other.byte_count)
            .sum::<usize>();
    while (byte_count > MAX_CACHED_BYTES || items.len() >= MAX_CACHED_ITEMS)
        && let Some(oldest) = items
            .iter()
            .position(is_same_kind)
            .and_then(|index| items.remove(index))
    {
        byte_count -= oldest.byte_count;
        evicted.push(oldest);
    }
    items.push_back(item);
}

fn take<T: 'static>(is_suitable: impl Fn(&Item) -> bool) -> Option<T> {
    let mut items = try_lock_briefly(&ITEMS)?;
    let index = items.iter().rposition(is_suitable)?;
    Some(*items.remove(index)?.memory.downcast().ok()?)
}

pub fn cache_buffer(buffer: Buffer) {
    insert(Item {
        owner: Owner::Shared,
        byte_count: buffer.bytes().len(),
        memory: Box::new(buffer),
    });
}

/// A buffer of at least `byte_count` bytes, and at most twice as many.
pub fn take_buffer(byte_count: usize) -> Option<Buffer> {
    if byte_count < MIN_CACHED_BUFFER_BYTES {
        return None;
    }
    take(|item| {
        item.owner == Owner::Shared
            && (byte_count..=byte_count.saturating_mul(2)).contains(&item.byte_count)
    })
}

pub fn cache_for_plan(plan_id: u64, byte_count: usize, memory: impl Any + Send) {
    insert(Item {
        owner: Owner::Plan(plan_id),
        byte_count,
        memory: Box::new(memory),
    });
}

pub fn take_for_plan<T: 'static>(plan_id: u64) -> Option<T> {
    take(|item| item.owner == Owner::Plan(plan_id))
}

/// Frees the memory that is cached for all models, and returns the allocator's free pages to the system, such
/// as those of a dropped model. Returns the size of the cache in bytes.
pub fn trim_shared_memory() -> usize {
    let items = try_lock_briefly(&ITEMS).map(|mut items| std::mem::take(&mut *items));
    let byte_count = items
        .into_iter()
        .flatten()
        .map(|item| item.byte_count)
        .sum();
    sampan_cpu::trim_scratch();
    byte_count
}
