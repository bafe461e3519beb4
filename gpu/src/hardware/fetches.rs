//! Asynchronous copies into on-chip memory, on a GPU.

use core::arch::asm;

use super::compiler::{on_chip, sm};
use crate::primitives::Chunk;

/// Whether the GPU has such copies. If not, [`fetch`] copies at once.
#[inline(always)]
pub fn has_fetches() -> bool {
    sm() >= 80
}

/// The short form of an address on chip. Only the start is converted, which the compilers then do once.
#[inline(always)]
#[allow(clippy::pointers_in_nomem_asm_block, reason = "the pointer is converted, and never followed")]
pub(super) fn shared_address<T>(pointer: *const T) -> u32 {
    let start: u64;
    // SAFETY: the instruction writes its result, no more.
    unsafe { asm!("cvta.to.shared.u64 {}, {};", out(reg64) start, in(reg64) on_chip(), options(pure, nomem, nostack)) };
    (start as u32).wrapping_add(pointer.addr().wrapping_sub(on_chip().addr()) as u32)
}

/// Starts a copy from device memory to on-chip memory. Both must be valid until it has been awaited.
#[inline(always)]
pub unsafe fn fetch(to: *mut Chunk, from: *const Chunk) {
    // SAFETY: the instruction moves one chunk, and both addresses stay valid until it has been awaited.
    unsafe {
        if !has_fetches() {
            return to.write(from.read());
        }
        asm!("cp.async.cg.shared.global [{}], [{}], 16;", in(reg32) shared_address(to), in(reg64) from, options(nostack));
    }
}

/// As [`fetch`], for two words of host memory that may be changing, and only if they are `wanted`. It has no branch, and it
/// needs [`has_fetches`].
#[inline(always)]
pub unsafe fn fetch_from_host_if(wanted: bool, to: *mut Chunk, from: *const u64) {
    // SAFETY: the instruction moves one chunk if it is wanted, and then both addresses stay valid until it has been awaited.
    unsafe {
        asm!(
            "{{ .reg .pred wanted; setp.ne.u32 wanted, {2}, 0; @wanted cp.async.cg.shared.global [{0}], [{1}], 16; }}",
            in(reg32) shared_address(to), in(reg64) from, in(reg32) u32::from(wanted), options(nostack),
        );
    }
}

/// Makes what the host wrote before the words that have landed visible to the block. It empties the multiprocessor's cache,
/// and waits for nothing. `word` must be a valid address on chip.
#[inline(always)]
pub unsafe fn acquire_landed(word: *const u32) {
    // SAFETY: the instruction reads only the word, which is valid and on chip.
    unsafe {
        asm!("ld.acquire.sys.shared.u32 {}, [{}];", out(reg32) _, in(reg32) shared_address(word), options(nostack))
    }
}

/// Makes this lane's fetches since the last call a group, even if there are none.
#[inline(always)]
pub fn commit_fetches() {
    if has_fetches() {
        // SAFETY: grouping touches no memory.
        unsafe { asm!("cp.async.commit_group;", options(nostack)) }
    }
}

/// Waits for all this lane's groups of fetches but the newest `LEFT`.
#[inline(always)]
pub fn await_older_fetches<const LEFT: usize>() {
    if has_fetches() {
        // SAFETY: waiting touches no memory.
        unsafe { asm!("cp.async.wait_group {};", const LEFT, options(nostack)) }
    }
}

/// Starts this lane's part of a copy of `bytes` from device memory to on-chip memory, by [`fetch`]. It moves the whole chunks
/// that they lie in, to chunks from `to` on. All those must be valid until it has been awaited.
#[inline(always)]
pub unsafe fn fetch_bytes(to: *mut Chunk, from: *const u8, bytes: u32, lane: u32, lanes: u32) {
    let skew = from.addr() % size_of::<Chunk>();
    let from = from.wrapping_sub(skew).cast::<Chunk>();
    let chunks = (skew as u32 + bytes).div_ceil(size_of::<Chunk>() as u32);
    let mut i = lane;
    while i < chunks {
        // SAFETY: the chunk is one of those that must be valid.
        unsafe { fetch(to.add(i as usize), from.add(i as usize)) };
        i += lanes;
    }
}

/// Waits for all this lane's fetches.
#[inline(always)]
pub fn await_fetches() {
    if has_fetches() {
        // SAFETY: waiting touches no memory.
        unsafe { asm!("cp.async.wait_all;", options(nostack)) }
    }
}
