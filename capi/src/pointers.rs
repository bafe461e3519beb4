//! C's pointers as Rust's types. Each function refuses null, and needs any other pointer to be valid.

use std::ffi::{CStr, OsStr, c_char};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;
use std::slice;

use crate::status::{Result, invalid};

fn non_null<T>(pointer: *const T, len: usize, name: &str) -> Result<*mut T> {
    match len {
        0 => Ok(NonNull::dangling().as_ptr()),
        _ if pointer.is_null() => Err(invalid(format!("`{name}` is null"))),
        _ if len > isize::MAX as usize / size_of::<T>() => Err(invalid(format!("`{name}` cannot be {len} long"))),
        _ => Ok(pointer.cast_mut()),
    }
}

#[inline]
pub unsafe fn items<'a, T>(pointer: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    // SAFETY: the pointer is not null, the length is possible, and this module requires that many valid items.
    Ok(unsafe { slice::from_raw_parts(non_null(pointer, len, name)?, len) })
}

#[inline]
pub unsafe fn room<'a>(pointer: *mut u8, len: usize, name: &str) -> Result<&'a mut [u8]> {
    // SAFETY: the pointer is not null, and this module requires that many bytes which nothing else uses.
    Ok(unsafe { slice::from_raw_parts_mut(non_null(pointer, len, name)?, len) })
}

/// Where a result goes. Take it first, so that no work is done for nothing.
pub unsafe fn output<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut MaybeUninit<T>> {
    // SAFETY: the pointer is not null, and this module requires that it can be written.
    Ok(unsafe { &mut *non_null(pointer, 1, name)?.cast() })
}

#[inline]
pub unsafe fn string<'a>(pointer: *const c_char, name: &str) -> Result<&'a CStr> {
    // SAFETY: the pointer is not null, and this module requires a string that ends in a zero.
    Ok(unsafe { CStr::from_ptr(non_null(pointer, 1, name)?) })
}

pub unsafe fn path<'a>(pointer: *const c_char, name: &str) -> Result<&'a Path> {
    // SAFETY: this module requires a string that ends in a zero.
    Ok(OsStr::from_bytes(unsafe { string(pointer, name) }?.to_bytes()).as_ref())
}

/// A string for which null means none.
pub unsafe fn optional<'a>(pointer: *const c_char, name: &str) -> Result<Option<&'a str>> {
    // SAFETY: this module requires a string that ends in a zero, and `string` refuses null.
    let text = unsafe { string(pointer, name) }.ok().map(CStr::to_str).transpose();
    text.map_err(|_| invalid(format!("`{name}` is not UTF-8")))
}
