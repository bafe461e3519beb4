//! The hardware layer in PTX.
//!
//! Barriers, shuffles and votes are LLVM intrinsics, never `asm!`: LLVM knows that the intrinsics
//! are convergent, and freely copies `asm!` onto divergent paths. No barrier has a thread count,
//! since such a barrier hangs once a whole warp has left after a panic.

use core::arch::asm;

pub use super::arithmetic::*;
pub use super::bulk::*;
use super::compiler::{barrier_sync, intrinsic, redux, sm};
pub use super::compiler::{
    begin, buffer_use, count_buffer_use, in_buffer, may_have_used_arrays, on_chip, on_chip_arrays,
};
pub use super::fetches::*;
pub use super::grid::*;
pub use super::racy::*;
pub use super::unchecked::*;
use crate::primitives::{Chunk, Fold, MOST_LANES};

const ALL_LANES: u32 = u32::MAX;

// Both compilers know these by the same names.
unsafe extern "C" {
    #[link_name = intrinsic!("nvvm.read.ptx.sreg.ctaid.x")]
    safe fn ctaid() -> u32;
    #[link_name = intrinsic!("nvvm.bar.warp.sync")]
    safe fn warp_sync(mask: u32);
    #[link_name = intrinsic!("nvvm.shfl.sync.idx.i32")]
    safe fn shfl(mask: u32, value: u32, from: u32, clamp: u32) -> u32;
    #[link_name = intrinsic!("nvvm.vote.ballot.sync")]
    safe fn vote(mask: u32, yes: bool) -> u32;
}

/// This block's number in its kernel.
#[inline(always)]
pub fn block() -> usize {
    ctaid() as usize
}

/// Waits for every live lane of the block, and orders their memory accesses.
#[inline(always)]
pub fn barrier() {
    barrier_sync(0);
}

/// Waits for every live lane of the warp, and orders their memory accesses.
#[inline(always)]
pub fn warp_barrier() {
    warp_sync(ALL_LANES);
}

/// The value of the warp's lane `from % 32`.
#[inline(always)]
pub fn shuffle(value: u32, from: usize) -> u32 {
    shfl(ALL_LANES, value, from as u32, 31)
}

/// One bit for each lane of the warp that says yes.
#[inline(always)]
pub fn ballot(yes: bool) -> u32 {
    vote(ALL_LANES, yes)
}

/// Reduces over the warp in one instruction, where there is one.
#[inline(always)]
pub fn fold(fold: Fold, value: u32) -> Option<u32> {
    if sm() < 80 { None } else { Some(redux(fold, value, ALL_LANES)) }
}

/// Runs one instruction that touches no memory and gives one value.
macro_rules! compute {
    ($text:literal, $class:ident) => {{
        let result;
        // SAFETY: the instruction writes its result, no more.
        unsafe { asm!($text, out($class) result, options(nomem, nostack)) };
        result
    }};
}

/// This lane's number in its block. It is not marked pure, or LLVM would hoist all that is computed
/// from it out of the supervisor's loop, to hold registers through every handler.
#[inline(always)]
pub fn lane() -> usize {
    let lane: u32 = compute!("mov.u32 {}, %tid.x;", reg32);
    // SAFETY: no block is larger.
    unsafe { core::hint::assert_unchecked(lane < MOST_LANES as u32) };
    lane as usize
}

/// Nanoseconds on a clock that the whole device shares.
#[inline(always)]
pub fn now() -> u64 {
    compute!("mov.u64 {}, %globaltimer;", reg64)
}

/// This multiprocessor's cycle count, wrapping.
#[inline(always)]
pub fn cycles() -> u32 {
    compute!("mov.u32 {}, %clock;", reg32)
}

/// Waits until `count` cycles have passed since `start`, and gives the cycle then.
#[inline(always)]
pub fn wait_cycles(start: u32, count: u32) -> u32 {
    loop {
        let now = cycles();
        if now.wrapping_sub(start) >= count {
            return now;
        }
    }
}

/// As the first statement of a loop, has the builder keep LLVM from hoisting code out of it.
#[inline(always)]
pub fn hoist_nothing() {
    // SAFETY: a comment runs nothing.
    unsafe { asm!("// hoist nothing", options(nomem, nostack)) }
}

/// Keeps the assembler from unrolling the loop that this is in.
#[inline(always)]
pub fn keep_rolled() {
    // SAFETY: a directive runs nothing.
    unsafe { asm!(".pragma \"nounroll\";", options(nomem, nostack)) }
}

/// Tells the machine that this many polls in a row found nothing.
#[inline(always)]
pub fn idle(_polls: u32) {}

/// Ends this lane. Unlike `trap`, it leaves the CUDA context alive.
#[inline(always)]
pub fn exit() -> ! {
    // SAFETY: ending a lane touches no memory.
    unsafe { asm!("exit;", options(noreturn, nostack)) }
}

/// Orders this lane's accesses, and those it has synchronised with, for the host and copy engines.
#[inline(always)]
pub fn bus_fence() {
    // SAFETY: a fence touches no memory.
    unsafe { asm!("fence.acq_rel.sys;", options(nostack)) }
}

/// As [`bus_fence`], and it also keeps a later load from overtaking an earlier store.
#[inline(always)]
pub fn bus_total_fence() {
    // SAFETY: a fence touches no memory.
    unsafe { asm!("fence.sc.sys;", options(nostack)) }
}

/// As [`bus_fence`], for other blocks only, which is quicker.
#[inline(always)]
pub fn device_fence() {
    // SAFETY: a fence touches no memory.
    unsafe { asm!("fence.acq_rel.gpu;", options(nostack)) }
}

/// Keeps this lane's later accesses from overtaking its earlier loads, which takes no trip to memory.
#[inline(always)]
pub fn block_fence() {
    // SAFETY: a fence touches no memory.
    unsafe { asm!("fence.acq_rel.cta;", options(nostack)) }
}

/// Reads a word of device memory, and acquires what other blocks released before it. That costs far
/// less than a fence. `from` must be valid and aligned.
#[inline(always)]
pub unsafe fn device_acquire(from: *const u64) -> u64 {
    let word;
    // SAFETY: the instruction reads only the word at `from`, which is valid and aligned.
    unsafe { asm!("ld.acquire.gpu.global.u64 {}, [{}];", out(reg64) word, in(reg64) from, options(nostack)) };
    word
}

/// Reads two words of device memory, each relaxed. `from` must be valid, and aligned to both.
#[inline(always)]
pub unsafe fn device_load_pair(from: *const u64) -> [u64; 2] {
    let (first, second);
    // SAFETY: the instruction reads only the 16 bytes at `from`, which are valid and aligned.
    unsafe {
        asm!(
            "ld.relaxed.gpu.global.v2.u64 {{{}, {}}}, [{}];",
            out(reg64) first, out(reg64) second, in(reg64) from, options(nostack),
        );
    }
    [first, second]
}

/// The same if they are `wanted`, and otherwise `instead` twice. It has no branch, so that a run of such loads overlaps.
#[inline(always)]
pub unsafe fn device_load_pair_if(wanted: bool, from: *const u64, instead: u64) -> [u64; 2] {
    let [mut first, mut second] = [instead; 2];
    // SAFETY: the instruction reads only the 16 bytes at `from`, which are valid and aligned.
    unsafe {
        asm!(
            "{{ .reg .pred wanted; setp.ne.u32 wanted, {3}, 0; @wanted ld.relaxed.gpu.global.v2.u64 {{{0}, {1}}}, [{2}]; }}",
            "// writes no buffer",
            inout(reg64) first, inout(reg64) second, in(reg64) from, in(reg32) u32::from(wanted), options(nostack),
        );
    }
    [first, second]
}

/// Writes two words of device memory, each relaxed. `to` must be valid, and aligned to both.
#[inline(always)]
pub unsafe fn device_store_pair(to: *mut u64, [first, second]: [u64; 2]) {
    // SAFETY: the instruction writes only the 16 bytes at `to`, which are valid and aligned.
    unsafe {
        asm!(
            "st.relaxed.gpu.global.v2.u64 [{}], {{{}, {}}};",
            in(reg64) to, in(reg64) first, in(reg64) second, options(nostack),
        );
    }
}

/// Adds to a word of device memory, relaxed, without waiting. `to` must be valid and aligned.
#[inline(always)]
pub unsafe fn device_add(to: *mut u64, amount: u64) {
    // SAFETY: the instruction changes only the word at `to`, which is valid and aligned.
    unsafe { asm!("red.relaxed.gpu.global.add.u64 [{}], {};", in(reg64) to, in(reg64) amount, options(nostack)) }
}

/// Reads a word of device memory, relaxed. `from` must be valid and aligned.
#[inline(always)]
pub unsafe fn device_load(from: *const u64) -> u64 {
    let word;
    // SAFETY: the instruction reads only the word at `from`, which is valid and aligned.
    unsafe { asm!("ld.relaxed.gpu.global.u64 {}, [{}];", out(reg64) word, in(reg64) from, options(nostack)) };
    word
}

/// Writes one of the runtime's words of device memory, relaxed. The comment keeps it out of [`buffer_use`]. `to` must be
/// valid and aligned.
#[inline(always)]
pub unsafe fn device_store(to: *mut u64, word: u64) {
    // SAFETY: the instruction writes only the word at `to`, which is valid and aligned.
    unsafe {
        asm!("st.relaxed.gpu.global.u64 [{}], {}; // writes no buffer", in(reg64) to, in(reg64) word, options(nostack))
    }
}

/// Reads a word of host memory, relaxed. `from` must be valid and aligned.
#[inline(always)]
pub unsafe fn bus_load(from: *const u64) -> u64 {
    let word;
    // SAFETY: the instruction reads only the word at `from`, which is valid and aligned.
    unsafe { asm!("ld.relaxed.sys.global.u64 {}, [{}];", out(reg64) word, in(reg64) from, options(nostack)) };
    word
}

/// As [`bus_load`] if `wanted`, and otherwise 0. It has no branch, so that a run of them overlaps.
/// Loading a dummy address instead would not do: reads of one host address take turns.
/// A load that `acquires` empties the multiprocessor's cache, and later loads wait for it.
#[inline(always)]
pub unsafe fn bus_load_if(wanted: bool, from: *const u64, acquires: bool) -> u64 {
    let mut word = 0;
    macro_rules! load {
        ($order:literal) => {
            asm!(
                "{{ .reg .pred wanted; setp.ne.u32 wanted, {2}, 0;",
                concat!("@wanted ld.", $order, ".sys.global.u64 {0}, [{1}]; }}"),
                inout(reg64) word, in(reg64) from, in(reg32) u32::from(wanted), options(nostack),
            )
        };
    }
    // SAFETY: the instruction reads the word at `from` only if it is wanted, and then that is valid and aligned.
    unsafe { if acquires { load!("acquire") } else { load!("relaxed") } }
    word
}

/// Reads two words of host memory, each relaxed. `from` must be valid, and aligned to both.
#[inline(always)]
pub unsafe fn bus_load_pair(from: *const u64) -> [u64; 2] {
    let (first, second);
    // SAFETY: the instruction reads only the 16 bytes at `from`, which are valid and aligned.
    unsafe {
        asm!(
            "ld.relaxed.sys.global.v2.u64 {{{}, {}}}, [{}];",
            out(reg64) first, out(reg64) second, in(reg64) from, options(nostack),
        );
    }
    [first, second]
}

/// Reads half a word of host memory, relaxed. `from` must be aligned, and its whole word valid.
#[inline(always)]
pub unsafe fn bus_load_half(from: *const u32) -> u32 {
    let half;
    // SAFETY: the instruction reads only the half word at `from`, which is valid and aligned.
    unsafe { asm!("ld.relaxed.sys.global.u32 {}, [{}];", out(reg32) half, in(reg64) from, options(nostack)) };
    half
}

/// Writes a word of host memory, relaxed. `to` must be valid and aligned.
#[inline(always)]
pub unsafe fn bus_store(to: *mut u64, word: u64) {
    // SAFETY: the instruction writes only the word at `to`, which is valid and aligned.
    unsafe { asm!("st.relaxed.sys.global.u64 [{}], {};", in(reg64) to, in(reg64) word, options(nostack)) }
}

/// Adds atomically, relaxed, and returns the old value. `to` must be valid and aligned.
#[inline(always)]
pub unsafe fn add_f32(to: *mut f32, value: f32) -> f32 {
    let old;
    // SAFETY: the instruction changes only the element at `to`, which is valid and aligned.
    unsafe { asm!("atom.relaxed.gpu.add.f32 {}, [{}], {};", out(reg32) old, in(reg64) to, in(reg32) value) };
    old
}

/// As [`add_f32`].
#[inline(always)]
pub unsafe fn add_f64(to: *mut f64, value: f64) -> f64 {
    let old;
    // SAFETY: the instruction changes only the element at `to`, which is valid and aligned.
    unsafe { asm!("atom.relaxed.gpu.add.f64 {}, [{}], {};", out(reg64) old, in(reg64) to, in(reg64) value) };
    old
}

/// Copies from on-chip memory to device memory, which LLVM would do in two halves. Both must be valid.
#[inline(always)]
pub unsafe fn stash(to: *mut Chunk, from: *const Chunk) {
    // SAFETY: the instruction moves one chunk between two valid addresses.
    unsafe {
        asm!(
            "cvta.to.shared.u64 {from}, {from};",
            "ld.shared.v2.b64 {{{low}, {high}}}, [{from}];",
            "st.global.v2.b64 [{to}], {{{low}, {high}}};",
            from = inout(reg64) from => _, to = in(reg64) to, low = out(reg64) _, high = out(reg64) _,
            options(nostack),
        );
    }
}

/// What the macros below expand to.
pub mod exports {
    pub use super::super::compiler::keep_exported;
    pub use super::super::keep::keep;
}

/// Gives the key of a log site with this text, and leaves the text in the module for the host to find.
#[doc(hidden)]
#[macro_export]
macro_rules! __log_site {
    ($text:expr) => {{
        const TEXT: &str = $text;
        static DWELL_LOG_SITE: [u8; TEXT.len()] = *TEXT.as_bytes().first_chunk().unwrap();
        $crate::__private::keep(&DWELL_LOG_SITE);
        const { $crate::__private::LogSite::key(TEXT) }
    }};
}

/// Defines a service's kernel, and its manifest as a symbol for the builder to find.
#[doc(hidden)]
#[macro_export]
macro_rules! __entry {
    ($service:ty, $entry:literal) => {
        const _: () = {
            const MANIFEST: $crate::__private::Manifest = <$service as $crate::Service>::MANIFEST;

            #[unsafe(export_name = concat!("manifest_of_", $entry))]
            static TEXT: [u8; MANIFEST.write(&mut [])] = MANIFEST.to_array();

            $crate::__kernel! {
                #[unsafe(export_name = $entry)]
                fn entry(lease: $crate::__private::LeaseParams) {
                    $crate::__private::keep_exported(&TEXT);
                    // SAFETY: the host launches this kernel as its manifest asks.
                    unsafe { $crate::__private::run::<$service>(lease) }
                }
            }
        };
    };
}
