//! The table of all that C holds. A handle is a slot and its generation, never an address.

use std::any::Any;
use std::sync::{Arc, LazyLock};

use parking_lot::RwLock;
use slotmap::{DefaultKey, Key, KeyData, SlotMap};

use crate::status::{DwellStatus, Failure, Result};

static TABLE: LazyLock<RwLock<SlotMap<DefaultKey, Arc<dyn Any + Send + Sync>>>> = LazyLock::new(RwLock::default);

/// A struct that C sees only as a pointer, and what such a pointer stands for.
pub trait Handle: Sized {
    type Target: Any + Send + Sync;
    const NAME: &str;
}

pub fn insert<H: Handle>(target: H::Target) -> *mut H {
    std::ptr::without_provenance_mut(TABLE.write().insert(Arc::new(target)).data().as_ffi() as usize)
}

/// The target, which a free on another thread does not take away.
#[inline]
pub fn get<H: Handle>(handle: *mut H) -> Result<Arc<H::Target>> {
    let entry = key(handle).and_then(|key| TABLE.read().get(key).cloned());
    match entry.map(Arc::downcast) {
        Some(Ok(target)) => Ok(target),
        Some(Err(_)) => Err(refuse::<H>("is a handle of another kind")),
        None if handle.is_null() => Err(refuse::<H>("is null")),
        None => Err(stale::<H>()),
    }
}

pub fn remove<H: Handle>(handle: *mut H) -> Result<Arc<H::Target>> {
    let target = get(handle)?;
    let removed = key(handle).and_then(|key| TABLE.write().remove(key));
    removed.map(|_| target).ok_or_else(stale::<H>)
}

/// The table ignores one bit of a key, and a handle with that bit wrong is not one of its own.
fn key<H>(handle: *mut H) -> Option<DefaultKey> {
    Some(KeyData::from_ffi(handle.addr() as u64)).filter(|key| key.as_ffi() == handle.addr() as u64).map(Into::into)
}

pub fn stale<H: Handle>() -> Failure {
    refuse::<H>("has been freed, or never was a handle")
}

#[cold]
fn refuse<H: Handle>(why: &str) -> Failure {
    Failure::new(DwellStatus::DWELL_ERROR_HANDLE, format!("the {} {why}", H::NAME))
}
