//! The simulated bus. With a seed it does what a real one may: words arrive late and in any order.

use core::sync::atomic::{AtomicU64, Ordering, fence};
use std::{collections::BTreeMap, vec::Vec};

/// How lanes reach the host's memory.
pub trait Bus {
    /// `from` must be valid and aligned until the lease ends.
    unsafe fn load(&mut self, from: *const u64, acquires: bool) -> u64;

    /// `to` must be valid and aligned until the next fence.
    unsafe fn store(&mut self, to: *mut u64, word: u64);

    fn fence(&mut self);

    /// Acquires what the host released before the words that have been loaded.
    fn acquire(&mut self) {
        self.catch_up();
    }

    /// Lets time pass, so that no store flies for ever.
    fn tick(&mut self) {}

    /// Has all the host's stores arrive.
    fn catch_up(&mut self) {}

    /// Lands every store, and forgets every address. The host frees memory only between leases.
    fn end_lease(&mut self) {}
}

#[derive(Default)]
pub struct SimulatedBus {
    rng: Option<fastrand::Rng>,
    /// The newest value that has reached the device from each host address.
    arrived: BTreeMap<*const u64, u64>,
    /// The device's stores that have yet to reach the host.
    flying: Vec<(*mut u64, u64)>,
}

impl SimulatedBus {
    pub fn new(seed: Option<u64>) -> Self {
        Self { rng: seed.map(fastrand::Rng::with_seed), ..Self::default() }
    }
}

impl Bus for SimulatedBus {
    unsafe fn load(&mut self, from: *const u64, acquires: bool) -> u64 {
        // SAFETY: `Bus::load` requires a valid, aligned word of host memory.
        let newest = unsafe { newest(from) };
        fence(Ordering::Acquire);
        let Some(rng) = &mut self.rng else { return newest };
        if !self.flying.is_empty() && rng.bool() {
            land(self.flying.swap_remove(rng.usize(..self.flying.len())));
        }
        let earlier = self.arrived.get(&from).copied();
        let word = earlier.filter(|_| rng.u8(..4) == 0).unwrap_or(newest);
        self.arrived.insert(from, word);
        if acquires && earlier != Some(word) {
            self.catch_up();
        }
        word
    }

    unsafe fn store(&mut self, to: *mut u64, word: u64) {
        if self.rng.is_none() {
            return land((to, word));
        }
        // Stores to one address keep their order.
        self.flying.retain(|&(address, _)| address != to);
        self.flying.push((to, word));
    }

    fn tick(&mut self) {
        if self.rng.as_mut().is_some_and(|rng| rng.u8(..32) == 0) {
            self.flying.drain(..).for_each(land);
        }
    }

    fn fence(&mut self) {
        self.flying.drain(..).for_each(land);
        // What the host wrote before a flag that has been seen is now seen too.
        self.catch_up();
        fence(Ordering::AcqRel);
    }

    fn end_lease(&mut self) {
        self.fence();
        self.arrived.clear();
    }

    fn catch_up(&mut self) {
        // SAFETY: each address was given to `load` in this lease, and that memory outlives the lease.
        self.arrived.iter_mut().for_each(|(&from, word)| *word = unsafe { newest(from) });
    }
}

/// `from` must be valid and aligned.
unsafe fn newest(from: *const u64) -> u64 {
    // SAFETY: the word is valid and aligned, and the host too reaches it only atomically.
    unsafe { AtomicU64::from_ptr(from.cast_mut()) }.load(Ordering::Relaxed)
}

fn land((to, word): (*mut u64, u64)) {
    // SAFETY: the address was given to `store` as a valid, aligned word, which the host too reaches only atomically.
    unsafe { AtomicU64::from_ptr(to) }.store(word, Ordering::Relaxed);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seeded_bus_tears_runs_of_words_both_ways_and_a_fence_lands_them() {
        let mut bus = SimulatedBus::new(Some(1));
        let mut inbound = [0u64; 64];
        let mut outbound = [0u64; 64];
        let inbound = inbound.as_mut_ptr();
        let outbound = outbound.as_mut_ptr();
        // SAFETY: both arrays outlive the fence, and have 64 words.
        unsafe {
            (0..64).for_each(|i| inbound.add(i).write(7 + bus.load(inbound.add(i), false)));
            (0..64).for_each(|i| bus.store(outbound.add(i), 7));
            let seen: Vec<u64> = (0..64).map(|i| bus.load(inbound.add(i), false)).collect();
            let landed = || outbound.cast::<[u64; 64]>().read();
            assert!(!seen.is_sorted_by(|a, b| a >= b) && !landed().is_sorted_by(|a, b| a >= b));
            bus.fence();
            assert_eq!(landed(), [7; 64]);
        }
    }
}
