//! The lock of a channel, which one thread nearly always has to itself.
//!
//! Taking it is one atomic exchange, and releasing it a plain store. A mutex that can put threads to sleep needs an atomic
//! operation to release too, and a ticket takes the lock twice.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;
use std::{hint, thread};

use parking_lot::lock_api::{self, GuardNoSend, RawMutex};

use crate::mutex::Mutex;
use crate::wait::Waiter;

/// How often the next thread looks before it gives way to others.
const SPINS: u32 = 64;

pub type ChannelLock<T> = lock_api::Mutex<RawChannelLock, T>;
pub type ChannelGuard<'a, T> = lock_api::MutexGuard<'a, RawChannelLock, T>;

/// Of the threads that wait, only the next one polls. The others sleep in `queue`.
pub struct RawChannelLock {
    is_held: AtomicBool,
    /// Whether a thread is polling. Others then queue behind it, so that a busy holder cannot starve it.
    has_waiter: AtomicBool,
    queue: Mutex<()>,
}

// SAFETY: only the thread whose exchange turns `is_held` from false to true has the lock, and that exchange acquires the
// last holder's release. The other two fields decide only who tries.
unsafe impl RawMutex for RawChannelLock {
    const INIT: Self =
        Self { is_held: AtomicBool::new(false), has_waiter: AtomicBool::new(false), queue: Mutex::new(()) };

    type GuardMarker = GuardNoSend;

    #[inline(always)]
    fn lock(&self) {
        if !self.try_lock() {
            self.wait_in_queue();
        }
    }

    #[inline(always)]
    fn try_lock(&self) -> bool {
        !self.has_waiter.load(Relaxed) && !self.is_held.swap(true, Acquire)
    }

    #[inline(always)]
    unsafe fn unlock(&self) {
        self.is_held.store(false, Release);
    }
}

impl RawChannelLock {
    #[cold]
    fn wait_in_queue(&self) {
        let _turn = self.queue.lock();
        self.has_waiter.store(true, Relaxed);
        let start = Instant::now();
        let mut looks = 0u32;
        while self.is_held.load(Relaxed) || self.is_held.swap(true, Acquire) {
            looks = looks.saturating_add(1);
            match looks {
                ..SPINS => hint::spin_loop(),
                _ => Waiter::nap(start.elapsed()).map_or_else(thread::yield_now, thread::sleep),
            }
        }
        self.has_waiter.store(false, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_exclude_each_other() {
        let count = ChannelLock::new(0u64);
        let add = || {
            for _ in 0..20_000 {
                let mut count = count.lock();
                *count = hint::black_box(*count) + 1;
            }
        };
        thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(add))));
        assert_eq!(*count.lock(), 160_000);
    }

    #[test]
    fn a_holder_that_comes_back_at_once_goes_after_the_thread_that_waits() {
        let order = ChannelLock::new(Vec::new());
        thread::scope(|scope| {
            let held = order.lock();
            scope.spawn(|| order.lock().push("waiter"));
            // SAFETY: this only reads a flag.
            while !unsafe { order.raw() }.has_waiter.load(Relaxed) {
                thread::yield_now();
            }
            drop(held);
            order.lock().push("holder");
        });
        assert_eq!(order.into_inner(), ["waiter", "holder"]);
    }
}
