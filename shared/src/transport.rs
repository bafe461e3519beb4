//! The seam between a generated client and whatever carries its calls.

use bytemuck::Pod;

use crate::manifest::Method;

/// One argument on its way into a packet.
pub enum Argument<'a, M> {
    /// A value or a slice, which travels inline.
    Inline(&'a [u8]),
    /// A buffer, which travels by address.
    Buffer(&'a M),
}

/// Carries calls to one running service. A service crate's client is generic over this, so the
/// crate never names the host library.
pub trait Transport {
    /// Why a call failed.
    type Error;
    /// A buffer of any element type.
    type Memory;
    /// A buffer of `T` in device memory.
    type Buffer<T: Pod>: AsRef<Self::Memory>;

    /// Calls a method and waits for its reply.
    ///
    /// # Safety
    ///
    /// `method` must be entry `number` of the service's manifest, and `arguments` and `R` must fit
    /// it. The caller must hold each buffer that the method writes exclusively.
    unsafe fn call<R: Pod>(
        &self,
        number: u16,
        method: &'static Method,
        arguments: &[Argument<'_, Self::Memory>],
    ) -> Result<R, Self::Error>;
}
