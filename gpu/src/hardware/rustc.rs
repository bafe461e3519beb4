//! What is particular to rustc's own NVPTX back end. `nvvm` offers the same for Rust-CUDA.

use core::arch::{asm, global_asm};

use crate::primitives::{BufferUse, Chunk, Fold};

global_asm!(".extern .shared .align 16 .b8 dwell_on_chip[];");

/// The symbol that the builder binds to the intrinsic `llvm.NAME`. Naming that directly needs an unstable ABI, which
/// differs between versions of Rust.
macro_rules! intrinsic {
    ($name:literal) => {
        concat!("dwell.intrinsic.", $name)
    };
}
pub(super) use intrinsic;

unsafe extern "C" {
    #[link_name = intrinsic!("nvvm.barrier.cta.sync.all")]
    pub safe fn barrier_sync(id: u32);
    #[link_name = intrinsic!("nvvm.redux.sync.add")]
    safe fn redux_add(value: u32, mask: u32) -> u32;
    #[link_name = intrinsic!("nvvm.redux.sync.umin")]
    safe fn redux_min(value: u32, mask: u32) -> u32;
    #[link_name = intrinsic!("nvvm.redux.sync.umax")]
    safe fn redux_max(value: u32, mask: u32) -> u32;
    #[link_name = intrinsic!("nvvm.isspacep.shared")]
    safe fn is_on_chip(pointer: *const u8) -> bool;
}

unsafe extern "C" {
    /// The target's compute capability. The builder defines it for each target, so crates are
    /// compiled once and the optimiser keeps the branch that fits.
    #[link_name = "__dwell_sm"]
    pub safe fn sm() -> u32;

    /// A pointer into a buffer, whose accesses are `ld.global` and the like. LLVM can also move those past on-chip ones.
    #[link_name = "__dwell_in_buffer"]
    pub safe fn in_buffer(address: u64) -> *mut u8;

    /// Whether a lane may have read or written an array since the block's last barrier. The builder works that out for each
    /// place in the code, so all lanes get the same answer.
    #[link_name = "__dwell_may_have_used_arrays"]
    pub safe fn may_have_used_arrays() -> bool;

    /// Marks the place after which [`buffer_use`] counts.
    #[link_name = "__dwell_count_buffer_use"]
    pub safe fn count_buffer_use();

    /// The most that any path from that mark to here does to memory that is neither on chip nor on the stack. The builder works
    /// that out for each place in the code.
    #[link_name = "__dwell_buffer_use"]
    pub safe fn buffer_use() -> BufferUse;
}

/// Reduces over the lanes in `mask`. It needs sm_80.
#[inline(always)]
pub fn redux(fold: Fold, value: u32, mask: u32) -> u32 {
    match fold {
        Fold::Sum => redux_add(value, mask),
        Fold::Min => redux_min(value, mask),
        Fold::Max => redux_max(value, mask),
    }
}

/// Whether a volatile `u128` is one access.
pub const HAS_128_BITS: bool = true;

/// The start of the block's on-chip memory, for reaching the runtime's own state.
#[inline(always)]
pub fn on_chip() -> *mut u8 {
    let start;
    // SAFETY: the instruction writes its result, no more.
    unsafe { asm!("cvta.shared.u64 {}, dwell_on_chip; // runtime", out(reg64) start, options(pure, nomem, nostack)) };
    start
}

/// The same address, for reaching the service's arrays. The comment above lets the builder tell the two apart.
#[inline(always)]
pub fn on_chip_arrays() -> *mut u8 {
    let start;
    // SAFETY: the instruction writes its result, no more.
    unsafe { asm!("cvta.shared.u64 {}, dwell_on_chip;", out(reg64) start, options(pure, nomem, nostack)) };
    start
}

/// Begins a kernel. It tells LLVM where [`on_chip`] points, which Rust's types cannot, so that
/// accesses at an offset from it become `ld.shared` and the like instead of slower generic ones.
#[inline(always)]
pub fn begin() {
    assume_on_chip(on_chip());
    assume_on_chip(on_chip_arrays());
}

#[inline(always)]
fn assume_on_chip(start: *mut u8) {
    let shared = is_on_chip(start);
    // SAFETY: the address was made from a shared one. LLVM drops an assumption whose condition has no
    // earlier use, so a comment uses it.
    unsafe {
        asm!("// on chip: {}", in(reg32) u32::from(shared), options(nostack));
        core::hint::assert_unchecked(shared);
        core::hint::assert_unchecked(start.addr().is_multiple_of(align_of::<Chunk>()));
    }
}

/// Stands beside an `asm!` that all lanes of a warp must run together. The builder itself marks those as convergent.
#[inline(always)]
pub fn keep_converged() {}

/// Keeps an exported static in the PTX, as this compiler does unasked.
#[inline(always)]
pub fn keep_exported<T>(_data: &'static T) {}

/// Makes a function a kernel.
#[doc(hidden)]
#[macro_export]
#[allow_internal_unstable(abi_ptx)]
macro_rules! __kernel {
    (#[$export:meta] fn $($function:tt)*) => {
        #[$export]
        unsafe extern "ptx-kernel" fn $($function)*
    };
}
