//! The table of all that C holds. A handle is a slot and its generation, never an address.

use std::any::Any;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};

use runtime::__private::Generation;
use slotmap::{DefaultKey, Key, KeyData, SlotMap};

use crate::status::{DwellStatus, Failure, Result};

type Entries = SlotMap<DefaultKey, Arc<dyn Any + Send + Sync>>;

/// A forked child makes a table of its own, since its parent's may be locked for good.
struct Table {
    generation: Generation,
    entries: RwLock<Entries>,
}

/// A handle has its table's generation in these bits, above those that a slot's number needs.
const GENERATION_BITS: u64 = 0xff << GENERATION_SHIFT;
const GENERATION_SHIFT: u32 = 24;

impl Table {
    #[inline]
    fn current() -> &'static Self {
        static TABLE: AtomicPtr<Table> = AtomicPtr::new(ptr::null_mut());
        let generation = Generation::current();
        loop {
            let seen = TABLE.load(Acquire);
            // SAFETY: the pointer is null, or to a table that is never freed.
            if let Some(table) = unsafe { seen.as_ref() }.filter(|table| table.generation == generation) {
                return table;
            }
            // A thread that loses the race leaks an empty table.
            let fresh = Box::into_raw(Box::new(Self { generation, entries: RwLock::default() }));
            let _ = TABLE.compare_exchange(seen, fresh, AcqRel, Acquire);
        }
    }

    fn write(&self) -> RwLockWriteGuard<'_, Entries> {
        self.entries.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn stamp(&self) -> u64 {
        u64::from(self.generation.0) << GENERATION_SHIFT & GENERATION_BITS
    }

    /// The table ignores one bit of a key, and a handle with that bit wrong is not one of its own.
    fn key<H>(&self, handle: *mut H) -> Option<DefaultKey> {
        let bits = handle.addr() as u64 ^ self.stamp();
        Some(KeyData::from_ffi(bits)).filter(|key| key.as_ffi() == bits).map(Into::into)
    }

    fn is_inherited<H>(&self, handle: *mut H) -> bool {
        self.generation.0 > 0 && handle.addr() as u64 & GENERATION_BITS != self.stamp()
    }
}

/// A struct that C sees only as a pointer, and what such a pointer stands for.
pub trait Handle: Sized {
    type Target: Any + Send + Sync;
    const NAME: &str;
}

pub fn insert<H: Handle>(target: H::Target) -> *mut H {
    let table = Table::current();
    let key = table.write().insert(Arc::new(target));
    ptr::without_provenance_mut((key.data().as_ffi() ^ table.stamp()) as usize)
}

/// The target, which a free on another thread does not take away.
#[inline]
pub fn get<H: Handle>(handle: *mut H) -> Result<Arc<H::Target>> {
    let table = Table::current();
    let find = |key| table.entries.read().unwrap_or_else(PoisonError::into_inner).get(key).cloned();
    match table.key(handle).and_then(find).map(Arc::downcast) {
        Some(Ok(target)) => Ok(target),
        Some(Err(_)) => Err(refuse::<H>("is a handle of another kind")),
        None if handle.is_null() => Err(refuse::<H>("is null")),
        None if table.is_inherited(handle) => Err(runtime::__private::FORKED.into()),
        None => Err(stale::<H>()),
    }
}

pub fn remove<H: Handle>(handle: *mut H) -> Result<Arc<H::Target>> {
    let target = get(handle)?;
    let table = Table::current();
    let removed = table.key(handle).and_then(|key| table.write().remove(key));
    removed.map(|_| target).ok_or_else(stale::<H>)
}

pub fn stale<H: Handle>() -> Failure {
    refuse::<H>("has been freed, or never was a handle")
}

#[cold]
fn refuse<H: Handle>(why: &str) -> Failure {
    Failure::new(DwellStatus::DWELL_ERROR_HANDLE, format!("the {} {why}", H::NAME))
}
