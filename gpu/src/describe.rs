//! Telling other languages what a type's bytes mean.

use core::marker::PhantomData;

use dwell_shared::interface::{Contents, TypeLayout};
use half::{bf16, f16};

use crate::collectives::packed::{Bf16x8, F16x8, F32x4, U8x16};

/// A type whose fields or variants are in the manifest, so that Python and C know them by name. Derive it.
///
/// Any other type travels just as well, and is plain bytes to those languages.
///
/// ```
/// use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};
/// use dwell_gpu::Describe;
///
/// /// One measurement.
/// #[derive(Clone, Copy, Pod, Zeroable, Describe)]
/// #[repr(C)]
/// pub struct Sample {
///     pub channel: u32,
///     pub volts: [f32; 3],
/// }
///
/// #[derive(Clone, Copy, NoUninit, CheckedBitPattern, Describe)]
/// #[repr(u32)]
/// pub enum Flaw {
///     NoSuchChannel,
///     Clipped,
/// }
/// ```
///
/// A module or an upgrade is refused if such a type's fields or variants differ from the client's.
#[doc(alias("layout", "reflect", "dtype"))]
pub trait Describe {
    #[doc(hidden)]
    const TYPE_LAYOUT: &'static TypeLayout;
}

/// `LayoutOf::<T>::FOUND` is the layout of any `T`, wherever [`AsBytes`] is in scope. The compiler takes the inherent
/// constant if it can see that `T` implements [`Describe`], and otherwise the trait's.
pub struct LayoutOf<T>(PhantomData<T>);

impl<T: Describe> LayoutOf<T> {
    /// The type's own description.
    pub const FOUND: &'static TypeLayout = T::TYPE_LAYOUT;
}

/// The fallback of [`LayoutOf`].
pub trait AsBytes {
    /// The type's size and alignment alone.
    const FOUND: &'static TypeLayout;
}

impl<T> AsBytes for LayoutOf<T> {
    const FOUND: &'static TypeLayout = &TypeLayout::of::<T>(Contents::Bytes);
}

impl<T: Describe, const N: usize> Describe for [T; N] {
    const TYPE_LAYOUT: &'static TypeLayout =
        &TypeLayout::of::<Self>(Contents::Array { len: N, element: T::TYPE_LAYOUT });
}

macro_rules! describe {
    ($($ty:ty: $contents:expr;)*) => {$(
        impl Describe for $ty {
            const TYPE_LAYOUT: &'static TypeLayout = &TypeLayout::of::<Self>($contents);
        }
    )*};
    ($($number:ident)*) => {
        describe! { $($number: Contents::Number(stringify!($number));)* }
    };
}

describe! { u8 u16 u32 u64 i8 i16 i32 i64 f16 bf16 f32 f64 }
describe! {
    usize: Contents::Number("u64");
    isize: Contents::Number("i64");
    U8x16: Contents::Array { len: 16, element: u8::TYPE_LAYOUT };
    F32x4: Contents::Array { len: 4, element: f32::TYPE_LAYOUT };
    F16x8: Contents::Array { len: 8, element: f16::TYPE_LAYOUT };
    Bf16x8: Contents::Array { len: 8, element: bf16::TYPE_LAYOUT };
}
