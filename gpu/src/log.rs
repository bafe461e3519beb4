//! What the logging macros call.

use dwell_shared::journal::{LOG_HEAD, MAX_LOG_ARGUMENTS, Primitive};

use crate::collectives::block::Block;
use crate::context::{header, journal::JournalWriter};
use crate::hardware;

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
    level <= header::log_level()
}

/// Whether this lane writes the block's lines.
#[inline(always)]
pub fn speaks_for(_block: &Block) -> bool {
    hardware::lane() == 0
}

#[repr(C)]
struct LinePayloads<const N: usize>([u32; LOG_HEAD], [[u32; 2]; N]);

/// Writes a line.
#[inline(always)]
pub fn log<const N: usize>(site: u64, arguments: [(Primitive, u64); N]) {
    const { assert!(N <= MAX_LOG_ARGUMENTS, "a log line has eight arguments at most") };
    let primitives = arguments.iter().rev().fold(0, |all, &(primitive, _)| all << 4 | primitive as u32);
    let place = (hardware::block() << 16 | hardware::lane()) as u32;
    let log = JournalWriter::log();
    let lost = log.lost().min(u32::MAX.into());
    let head = [site as u32, (site >> 32) as u32, place, lost as u32, primitives];
    let line = LinePayloads(head, arguments.map(|(_, bits)| [bits as u32, (bits >> 32) as u32]));
    // SAFETY: the struct is that many `u32`s with no padding, and a line has room for eight arguments.
    unsafe { log.write(core::slice::from_raw_parts((&raw const line).cast(), LOG_HEAD + 2 * N)) };
}
