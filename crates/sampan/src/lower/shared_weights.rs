//! Lets models with equal weights use one packed copy of them.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use sampan_ir::{Result, Tensor};
use xxhash_rust::xxh3::xxh3_128;

static IS_ENABLED: AtomicBool = AtomicBool::new(false);

/// The digest of the weights, and a description of how they are packed.
type Key = (u128, String);

static PACKED: Mutex<BTreeMap<Key, Weak<dyn Any + Send + Sync>>> = Mutex::new(BTreeMap::new());

/// From now on, the dense layers of all models in this process that have equal weights and precision share
/// their packed copy. Loading then takes a little longer, to hash the weights.
pub fn enable_weight_sharing() {
    IS_ENABLED.store(true, Ordering::Relaxed);
}

/// Calls `pack` unless a live model has packed equal `weights` in the same `layout`.
pub fn find_or_pack<T: Any + Send + Sync>(
    weights: &Tensor,
    layout: impl std::fmt::Debug,
    pack: impl FnOnce() -> Result<T>,
) -> Result<Arc<T>> {
    if !IS_ENABLED.load(Ordering::Relaxed) {
        return pack().map(Arc::new);
    }
    let lock = || PACKED.lock().unwrap_or_else(PoisonError::into_inner);
    let key = (
        xxh3_128(weights.view().bytes()),
        format!("{} {layout:?}", weights.view().ty()),
    );
    let existing = lock().get(&key).and_then(Weak::upgrade);
    if let Some(packed) = existing.and_then(|packed| packed.downcast().ok()) {
        return Ok(packed);
    }
    let packed = Arc::new(pack()?);
    let mut entries = lock();
    entries.retain(|_, entry| entry.strong_count() > 0);
    entries.insert(key, Arc::downgrade(&packed) as Weak<dyn Any + Send + Sync>);
    Ok(packed)
}
