//! Making much data from one operand, and one result from much data.

use core::fmt;
use core::hash::{Hash, Hasher};

/// A linear congruential generator, with its high bits mixed into its low ones.
pub struct Random(pub u64);

impl Random {
    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        self.0 ^ (self.0 >> 29)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.word() >> 33) as usize % limit
    }

    pub fn bytes<const N: usize>(&mut self) -> [u8; N] {
        core::array::from_fn(|_| self.word() as u8)
    }

    /// Bytes drawn from `alphabet`.
    pub fn letters<const N: usize>(&mut self, alphabet: &[u8]) -> [u8; N] {
        core::array::from_fn(|_| alphabet[self.below(alphabet.len())])
    }
}

/// The FNV-1a hash of a value.
pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = Fnv(0xcbf2_9ce4_8422_2325);
    value.hash(&mut hasher);
    hasher.0
}

/// The digest of a sequence, which depends on its order.
pub fn digest_all(values: impl IntoIterator<Item: Hash>) -> u64 {
    values.into_iter().fold(0, |so_far, value| digest((so_far, value)))
}

struct Fnv(u64);

impl Hasher for Fnv {
    fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            self.0 = (self.0 ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// Formatted text. What does not fit is left out, with all that follows it.
pub struct Text {
    bytes: [u8; 400],
    len: usize,
}

impl Text {
    pub fn of(arguments: fmt::Arguments<'_>) -> Self {
        let mut text = Self { bytes: [0; _], len: 0 };
        let _ = fmt::write(&mut text, arguments);
        text
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.len]).expect("only whole strings are written")
    }
}

impl fmt::Write for Text {
    fn write_str(&mut self, part: &str) -> fmt::Result {
        self.bytes[self.len..].get_mut(..part.len()).ok_or(fmt::Error)?.copy_from_slice(part.as_bytes());
        self.len += part.len();
        Ok(())
    }
}

/// A float whose bits are the same everywhere.
pub trait Settle {
    /// Replaces every NaN by one NaN, since Rust leaves open the sign and payload that arithmetic gives.
    fn settled(self) -> Self;
}

impl Settle for f32 {
    #[inline]
    fn settled(self) -> Self {
        if self.is_nan() { Self::NAN } else { self }
    }
}

impl Settle for f64 {
    #[inline]
    fn settled(self) -> Self {
        if self.is_nan() { Self::NAN } else { self }
    }
}
