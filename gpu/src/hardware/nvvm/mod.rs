//! What is particular to Rust-CUDA, whose LLVM 7 hands its output to NVIDIA's NVVM.

pub mod atomic;

use core::arch::asm;

use super::keep::keep;
use crate::primitives::{BufferUse, Chunk, Fold};

/// The symbol of the intrinsic `llvm.NAME`.
macro_rules! intrinsic {
    ($name:literal) => {
        concat!("llvm.", $name)
    };
}
pub(super) use intrinsic;

unsafe extern "C" {
    #[link_name = intrinsic!("nvvm.barrier.sync")]
    pub safe fn barrier_sync(id: u32);
    #[link_name = intrinsic!("nvvm.bar.warp.sync")]
    safe fn warp_sync(mask: u32);
}

unsafe extern "C" {
    /// An array with no length, so the launch decides its size.
    #[nvvm_internal::addrspace(3)]
    static mut dwell_on_chip: [Chunk; 0];
}

/// The target's compute capability, rounded down to one that dwell tells apart.
#[inline(always)]
pub fn sm() -> u32 {
    if cfg!(target_feature = "compute_80") { 80 } else { 70 }
}

/// Reduces over the lanes in `mask`. It needs sm_80.
#[inline(always)]
pub fn redux(fold: Fold, mut value: u32, mask: u32) -> u32 {
    macro_rules! redux {
        ($operation:literal) => {
            asm!(
                concat!("redux.sync.", $operation, ".u32 {0}, {0}, {1};"),
                inout(reg32) value, in(reg32) mask, options(nostack),
            )
        };
    }
    // LLVM 7 has no intrinsic for it.
    keep_converged();
    // SAFETY: the instruction writes its result, no more.
    unsafe {
        match fold {
            Fold::Sum => redux!("add"),
            Fold::Min => redux!("min"),
            Fold::Max => redux!("max"),
        }
    }
    value
}

/// The start of the block's on-chip memory.
#[inline(always)]
pub fn on_chip() -> *mut u8 {
    (&raw mut dwell_on_chip).cast()
}

pub use on_chip as on_chip_arrays;

/// A pointer into a buffer.
#[inline(always)]
pub fn in_buffer(address: u64) -> *mut u8 {
    address as *mut u8
}

/// Whether a volatile `u128` is one access. This compiler has no such integers of its own.
pub const HAS_128_BITS: bool = false;

/// Whether a lane may have read or written an array since the block's last barrier, which nothing here works out.
#[inline(always)]
pub fn may_have_used_arrays() -> bool {
    true
}

/// Marks the place after which [`buffer_use`] counts.
#[inline(always)]
pub fn count_buffer_use() {}

/// What may have been done to buffers since that mark, which nothing here works out.
#[inline(always)]
pub fn buffer_use() -> BufferUse {
    BufferUse::WRITTEN
}

/// Stands beside an `asm!` that all lanes of a warp must run together. A convergent intrinsic keeps both from being copied
/// onto divergent paths.
#[inline(always)]
pub fn keep_converged() {
    warp_sync(u32::MAX);
}

/// Begins a kernel. NVVM needs no hint, since it sees where [`on_chip`] points.
#[inline(always)]
pub fn begin() {}

/// Keeps an exported static in the PTX. This compiler drops all that no kernel uses.
#[inline(always)]
pub fn keep_exported<T>(data: &'static T) {
    keep(data);
}

/// Makes a function a kernel.
#[doc(hidden)]
#[macro_export]
macro_rules! __kernel {
    (#[$export:meta] fn $($function:tt)*) => {
        #[$export]
        #[nvvm_internal::kernel]
        unsafe extern "C" fn $($function)*
    };
}
