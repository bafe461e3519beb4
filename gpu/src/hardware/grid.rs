//! Launching a grid from the device, through CUDA's device runtime.

use crate::primitives::GridParams;

/// The stream whose launches start at once, in no order.
const FIRE_AND_FORGET: u64 = 4;
/// `cudaErrorLaunchPendingCountExceeded`.
const TOO_MANY_PENDING: u32 = 69;

/// A kernel that takes a [`GridParams`].
pub type GridEntry = *const ();

#[repr(C)]
struct Dim3(u32, u32, u32);

unsafe extern "C" {
    fn __cudaCDP2GetParameterBufferV2(kernel: GridEntry, grid: Dim3, block: Dim3, on_chip: u32) -> *mut GridParams;
    fn __cudaCDP2LaunchDeviceV2(parameters: *mut GridParams, stream: u64) -> u32;
}

/// Launches `grid.shares` blocks, or says that too many launches are pending. Only the task's first
/// `words` are sent. `entry` must suit the rest.
#[inline(always)]
pub unsafe fn launch_grid(entry: GridEntry, lanes: usize, on_chip: usize, grid: GridParams, words: usize) -> bool {
    // SAFETY: the runtime gives room for the kernel's parameter.
    unsafe {
        let blocks = Dim3(grid.shares, 1, 1);
        let lanes = Dim3(lanes as u32, 1, 1);
        let parameters = __cudaCDP2GetParameterBufferV2(entry, blocks, lanes, on_chip as u32);
        if parameters.is_null() {
            return false;
        }
        // By pairs of words, since LLVM copies 128 bytes or more one byte at a time.
        let to = parameters.cast::<u64>();
        let from = (&raw const grid).cast::<u64>();
        (0..core::mem::offset_of!(GridParams, task) / 8 + words / 2).for_each(|i| to.add(i).write(from.add(i).read()));
        let code = __cudaCDP2LaunchDeviceV2(parameters, FIRE_AND_FORGET);
        assert!(code == 0 || code == TOO_MANY_PENDING, "the device runtime refused to launch a child grid");
        code == 0
    }
}

/// Defines the kernel of a service's child grids, and gives its [`GridEntry`].
#[doc(hidden)]
#[macro_export]
macro_rules! __grid_entry {
    ($service:ty, $entry:literal) => {{
        $crate::__kernel! {
            #[unsafe(export_name = concat!("grid_of_", $entry))]
            fn entry(grid: $crate::__private::GridParams) {
                // SAFETY: only the service's supervisor launches this kernel.
                unsafe { $crate::__private::run_grid::<$service>(grid) }
            }
        }
        entry as *const ()
    }};
}
