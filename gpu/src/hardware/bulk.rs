//! The bulk copy engine of sm_90, which one lane sets going.
//!
//! Each instruction here is a comment that starts with `sm_90:`. The builder makes an image for sm_90 from the one before it by
//! taking that mark away, so no crate is compiled once more for it. The other images have only the comments.
//!
//! A copy reports to an `mbarrier`, a word on chip whose *phase* changes each time that a whole copy has landed.

use core::arch::asm;

use super::fetches::shared_address;
use crate::primitives::Chunk;

/// Whether this image has the engine. If not, the functions below do nothing. The assembler keeps the branch that fits.
#[inline(always)]
pub fn has_bulk_copies() -> bool {
    let has: u32;
    // SAFETY: the instructions write their result, no more.
    unsafe { asm!("mov.u32 {0}, 0;", "// sm_90: mov.u32 {0}, 1;", out(reg32) has, options(pure, nomem, nostack)) };
    has != 0
}

/// Makes a valid word on chip an `mbarrier` in phase 0, and lets the engine see what this lane does.
#[inline(always)]
pub unsafe fn open_bulk_barrier(barrier: *mut u64) {
    // SAFETY: the instructions write only the word, which is valid and on chip.
    unsafe {
        asm!(
            "// sm_90: mbarrier.init.shared::cta.b64 [{}], 1; fence.proxy.async; // writes no buffer",
            in(reg32) shared_address(barrier), options(nostack),
        );
    }
}

/// Makes it plain memory again. No lane may still wait on it.
#[inline(always)]
pub unsafe fn close_bulk_barrier(barrier: *mut u64) {
    // SAFETY: the instruction writes only the word, which is an `mbarrier`.
    unsafe {
        asm!(
            "// sm_90: mbarrier.inval.shared::cta.b64 [{}]; // writes no buffer",
            in(reg32) shared_address(barrier), options(nostack),
        );
    }
}

/// As [`fetch_bytes`](super::fetch_bytes), for the whole copy, which ends the barrier's phase. `bytes` is not 0.
///
/// What is streamed is seldom read again soon, so it is the first to leave the GPU's cache.
#[inline(always)]
pub unsafe fn fetch_in_bulk(to: *mut Chunk, from: *const u8, bytes: u32, barrier: *mut u64) {
    let skew = from.addr() % size_of::<Chunk>();
    let bytes = (skew as u32 + bytes).next_multiple_of(size_of::<Chunk>() as u32);
    // SAFETY: the instructions move those chunks, which stay valid until the barrier's phase has been awaited.
    unsafe {
        asm!(
            "// sm_90: mbarrier.arrive.expect_tx.shared::cta.b64 _, [{barrier}], {bytes}; // writes no buffer",
            "// sm_90: {{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;",
            "// sm_90: cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint",
            "// sm_90: [{to}], [{from}], {bytes}, [{barrier}], policy; }}",
            barrier = in(reg32) shared_address(barrier), to = in(reg32) shared_address(to),
            from = in(reg64) from.wrapping_sub(skew), bytes = in(reg32) bytes, options(nostack),
        );
    }
}

/// Waits a while for the end of the barrier's phase with this parity, and returns whether it has ended.
#[inline(always)]
pub unsafe fn has_bulk_landed(barrier: *mut u64, parity: u32) -> bool {
    let mut has_landed = 1u32;
    // SAFETY: the instructions read only the word, which is an `mbarrier`.
    unsafe {
        asm!(
            "// sm_90: {{ .reg .pred landed; mbarrier.try_wait.parity.shared::cta.b64 landed, [{1}], {2};",
            "// sm_90: selp.u32 {0}, 1, 0, landed; }} // writes no buffer",
            inout(reg32) has_landed, in(reg32) shared_address(barrier), in(reg32) parity, options(nostack),
        );
    }
    has_landed != 0
}
