//! A handler's own `Result`, as it travels.

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};

/// What can be the error of a handler's `Result`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a handler's error",
    note = "use a `Pod` type, or a `#[repr(u32)]` enum that derives `bytemuck::NoUninit` and `CheckedBitPattern`"
)]
pub trait Failure: NoUninit + CheckedBitPattern {}

#[diagnostic::do_not_recommend]
impl<E: NoUninit + CheckedBitPattern> Failure for E {}

/// Both sides of a `Result`, one of which is zeros.
#[repr(C, packed)]
pub struct Fallible<T, E: Failure> {
    value: T,
    error: E::Bits,
    failed: u8,
}

impl<T: Pod, E: Failure> Clone for Fallible<T, E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: Pod, E: Failure> Copy for Fallible<T, E> {}
// SAFETY: each field takes any bits.
unsafe impl<T: Pod, E: Failure> Zeroable for Fallible<T, E> {}
// SAFETY: it is packed, and `E::Bits` is laid out as `E`, which has no padding.
unsafe impl<T: Pod, E: Failure> Pod for Fallible<T, E> {}

impl<T: Pod, E: Failure> Fallible<T, E> {
    /// Packs a result.
    #[inline(always)]
    pub fn new(result: Result<T, E>) -> Self {
        match result {
            Ok(value) => Self { value, ..Self::zeroed() },
            Err(error) => Self { error: bytemuck::cast(error), failed: 1, ..Self::zeroed() },
        }
    }

    /// Packs a result in place, and writes the value whole.
    ///
    /// # Safety
    ///
    /// `place` must be valid for writes, and aligned for a `T`.
    #[inline(always)]
    pub unsafe fn write_aligned(place: *mut Self, result: Result<T, E>) {
        let write = |value: T, error: E::Bits, failed: u8| {
            // SAFETY: the value comes first, and the other fields need no alignment.
            unsafe {
                place.cast::<T>().write(value);
                (&raw mut (*place).error).write_unaligned(error);
                (*place).failed = failed;
            }
        };
        match result {
            Ok(value) => write(value, Zeroable::zeroed(), 0),
            Err(error) => write(T::zeroed(), bytemuck::cast(error), 1),
        }
    }

    /// The result, unless the error's bits are not an `E`.
    #[inline]
    pub fn open(self) -> Option<Result<T, E>> {
        match self.failed {
            0 => Some(Ok(self.value)),
            _ => {
                let error = &bytemuck::bytes_of(&self)[size_of::<T>()..][..size_of::<E>()];
                bytemuck::checked::try_pod_read_unaligned(error).ok().map(Err)
            }
        }
    }
}
