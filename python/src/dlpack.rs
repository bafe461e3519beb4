//! Looking into DLPack capsules. None is ever consumed: whoever keeps the capsule keeps its memory.

use std::ptr::NonNull;
use std::slice;

use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

/// `kDLCUDA`.
const CUDA: i32 = 2;
/// `DLPACK_FLAG_BITMASK_READ_ONLY`.
const READ_ONLY: u64 = 1;

/// `DLTensor`, with which a `DLManagedTensor` begins.
#[repr(C)]
struct Tensor {
    data: usize,
    /// The kind of device, and its number.
    device: [i32; 2],
    axes: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null means packed.
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    major: u32,
    _minor: u32,
    _context_and_deleter: [usize; 2],
    flags: u64,
    tensor: Tensor,
}

/// A capsule's tensor, and its flags.
fn open(capsule: &Bound<'_, PyCapsule>) -> PyResult<(NonNull<Tensor>, u64)> {
    if capsule.is_valid_checked(Some(c"dltensor")) {
        return Ok((capsule.pointer_checked(Some(c"dltensor"))?.cast(), 0));
    }
    let versioned = capsule.pointer_checked(Some(c"dltensor_versioned"))?.cast::<Versioned>().as_ptr();
    // SAFETY: the capsule's name promises the version, and the version promises the rest.
    unsafe {
        match (*versioned).major {
            1 => Ok((NonNull::from(&mut (*versioned).tensor), (*versioned).flags)),
            major => Err(PyBufferError::new_err(format!("it has DLPack version {major}, and dwell reads 1"))),
        }
    }
}

/// A tensor, as Python gets it.
#[derive(IntoPyObject)]
pub struct Description {
    address: usize,
    device: (i32, i32),
    /// The type's code, bits and lanes.
    dtype: (u8, u8, u16),
    shape: Vec<i64>,
    strides: Vec<i64>,
    is_read_only: bool,
}

#[pyfunction]
pub fn read_capsule(capsule: &Bound<'_, PyCapsule>) -> PyResult<Description> {
    let (tensor, flags) = open(capsule)?;
    // SAFETY: the capsule keeps the tensor.
    let Tensor { data, device, axes, code, bits, lanes, shape, strides, byte_offset } = *unsafe { tensor.as_ref() };
    let for_each_axis = |numbers: *const i64| match numbers.is_null() {
        true => Vec::new(),
        // SAFETY: DLPack promises one for each axis.
        false => unsafe { slice::from_raw_parts(numbers, axes as usize) }.to_vec(),
    };
    Ok(Description {
        address: data + byte_offset as usize,
        device: device.into(),
        dtype: (code, bits, lanes),
        shape: for_each_axis(shape),
        strides: for_each_axis(strides),
        is_read_only: flags & READ_ONLY != 0,
    })
}

/// Marks a capsule that NumPy has just made, of an array at a device address, as being on that GPU.
#[pyfunction]
pub fn move_to_gpu(capsule: &Bound<'_, PyCapsule>, ordinal: i32) -> PyResult<()> {
    // SAFETY: the capsule keeps the tensor, and nobody else has seen it yet.
    unsafe { open(capsule)?.0.as_mut() }.device = [CUDA, ordinal];
    Ok(())
}
