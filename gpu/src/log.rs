//! What the logging macros call.

use dwell_shared::journal::{LOG, LOG_HEAD, MAX_LOG_ARGUMENTS, Primitive};
use dwell_shared::mailbox::Lease;

use crate::hardware::atomic::{AtomicU64, Ordering::Relaxed};
use crate::supervisor::{journal, workspace::desk};
use crate::{Block, hardware};

/// What a log line can show.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be logged from the device",
    note = "a log line takes integers of up to 64 bits, floats, `bool` and `char`"
)]
pub trait Loggable: Copy {
    /// Its type and its bits.
    fn raw(self) -> (Primitive, u64);
}

macro_rules! loggable {
    ($($primitive:ident: $($ty:ty),* => $bits:expr;)*) => {$($(
        impl Loggable for $ty {
            #[inline(always)]
            fn raw(self) -> (Primitive, u64) {
                (Primitive::$primitive, $bits(self) as u64)
            }
        }
    )*)*};
}

loggable! {
    Unsigned: u8, u16, u32, u64, usize => core::convert::identity;
    I8: i8 => i64::from;
    I16: i16 => i64::from;
    I32: i32 => i64::from;
    I64: i64, isize => core::convert::identity;
    F32: f32 => f32::to_bits;
    F64: f64 => f64::to_bits;
    Bool: bool => u32::from;
    Char: char => u32::from;
}

/// Whether the host wants lines of this level.
#[inline(always)]
pub fn is_wanted(level: u32) -> bool {
    // SAFETY: device code runs only after the desk is set up.
    level <= unsafe { (&raw const (*desk()).watch).read_volatile() } & Lease::LEVEL as u32
}

/// Whether this lane writes the block's lines.
#[inline(always)]
pub fn speaks_for(_block: &Block) -> bool {
    hardware::lane() == 0
}

#[repr(C)]
struct Line<const N: usize>([u32; LOG_HEAD], [[u32; 2]; N]);

/// Writes a line.
#[inline(always)]
pub fn log<const N: usize>(site: u64, arguments: [(Primitive, u64); N]) {
    const { assert!(N <= MAX_LOG_ARGUMENTS, "a log line has eight arguments at most") };
    let primitives = arguments.iter().rev().fold(0, |all, &(primitive, _)| all << 4 | primitive as u32);
    let place = (hardware::block() << 16 | hardware::lane()) as u32;
    // SAFETY: device code runs only after the desk is set up, and the line fits.
    unsafe {
        let pen = journal::log_pen();
        let lost = AtomicU64::from_ptr(&raw mut (*pen).lost).load(Relaxed).min(u32::MAX.into());
        let head = [site as u32, (site >> 32) as u32, place, lost as u32, primitives];
        let arguments = arguments.map(|(_, bits)| [bits as u32, (bits >> 32) as u32]);
        let line = Line(head, arguments);
        journal::write(LOG, pen, core::slice::from_raw_parts((&raw const line).cast(), LOG_HEAD + 2 * N));
    }
}
