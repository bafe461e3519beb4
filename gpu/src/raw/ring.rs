//! Rings of any `Pod`, in either direction.
//!
//! Each 8-byte word has 4 bytes of the value below the number of the lap, so the flag travels inside the
//! data. Every word of a slot is written in every lap, so a stale one is always of the lap before.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};

use dwell_shared::tagged::{self, PAYLOAD_BYTES, TaggedWord};

use crate::hardware;

/// Room for `N` values on their way from one [`Sender`] to one [`Receiver`]. All zeros is empty.
///
/// Values arrive whole and in order. They publish nothing else; for that, use a [`Flag`](super::Flag).
///
/// ```
/// use dwell_gpu::raw::{Receiver, Ring, Sender};
///
/// let ring: Ring<[u8; 3], 2> = bytemuck::Zeroable::zeroed();
/// let (mut sender, mut receiver) = (Sender::default(), Receiver::default());
/// assert_eq!([1, 2, 3].map(|n| sender.try_send(&ring, [n; 3])), [Ok(()), Ok(()), Err([3; 3])]);
/// assert_eq!([(); 3].map(|()| receiver.try_receive(&ring)), [Some([1; 3]), Some([2; 3]), None]);
/// ```
#[repr(C, align(64))]
pub struct Ring<T, const N: usize> {
    slots: [RingSlot<T>; N],
    taken: TakenCount,
}

/// A ring that holds one value.
pub type Mailbox<T> = Ring<T, 1>;

/// Twice the value's size, rounded up to whole words.
#[repr(C, align(8))]
struct RingSlot<T>(UnsafeCell<MaybeUninit<[T; 2]>>);

/// How many values the receiver has read.
#[repr(align(64))]
struct TakenCount(AtomicU64);

// SAFETY: every access is to a whole word, and atomic.
unsafe impl<T: Pod, const N: usize> Sync for Ring<T, N> {}
// SAFETY: all zeros is an empty ring.
unsafe impl<T: Pod, const N: usize> Zeroable for Ring<T, N> {}

impl<T: Pod, const N: usize> Ring<T, N> {
    /// The first word of the value that `count` others came before, and its words' tag.
    #[inline(always)]
    fn place(&self, count: u64) -> (*mut u64, u32) {
        const { assert!(size_of::<T>() > 0 && N > 0, "a ring needs a slot, and a value that has a size") };
        let (slot, lap) = tagged::locate(count, N as u64);
        (self.slots[slot].0.get().cast(), lap)
    }
}

/// The writing end of one [`Ring`]. It is `Pod`, so a kernel can keep it in its state.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Sender {
    sent: u64,
    /// What the receiver had taken when it was last asked.
    taken: u64,
}

impl Sender {
    /// Sends a value.
    ///
    /// # Errors
    ///
    /// It hands the value back if the ring is full.
    #[inline(always)]
    pub fn try_send<T: Pod, const N: usize>(&mut self, ring: &Ring<T, N>, value: T) -> Result<(), T> {
        let is_full = |sender: &Self| sender.sent.wrapping_sub(sender.taken) >= N as u64;
        if is_full(self) {
            // SAFETY: the reference is valid.
            self.taken = unsafe { hardware::raw_load(ring.taken.0.as_ptr()) };
            if is_full(self) {
                return Err(value);
            }
        }
        let (words, tag) = ring.place(self.sent);
        for i in 0..size_of::<T>().div_ceil(PAYLOAD_BYTES) {
            // SAFETY: a slot has a word for every 4 bytes.
            unsafe { hardware::raw_store(words.add(i), TaggedWord::new(tag, tagged::payload_of(&value, i)).0) };
        }
        self.sent += 1;
        Ok(())
    }
}

/// The reading end of one [`Ring`]. It is `Pod`, so a kernel can keep it in its state.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Receiver {
    taken: u64,
}

impl Receiver {
    /// Takes the next value if all of it has arrived.
    #[inline(always)]
    pub fn try_receive<T: Pod, const N: usize>(&mut self, ring: &Ring<T, N>) -> Option<T> {
        let (mut words, tag) = ring.place(self.taken);
        let mut stale = 0;
        let value = tagged::map_payloads(T::zeroed(), |_| {
            // SAFETY: a slot has a word for every 4 bytes.
            let word = TaggedWord(unsafe { hardware::raw_load(words) });
            words = words.wrapping_add(1);
            stale |= word.tag() ^ tag;
            word.payload()
        });
        if stale != 0 {
            return None;
        }
        self.taken += 1;
        // SAFETY: the reference is valid. The store depends on every load, so it cannot pass them.
        unsafe { hardware::raw_store(ring.taken.0.as_ptr(), self.taken) };
        Some(value)
    }
}
