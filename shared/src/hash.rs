//! The hash by which layouts are compared.

/// 64-bit FNV-1a, which is simple enough to run at compile time.
#[derive(Clone, Copy)]
pub struct Hash(pub u64);

impl Hash {
    /// The hash of nothing.
    pub const NEW: Self = Self(0xcbf2_9ce4_8422_2325);

    /// Adds a number.
    pub const fn number(self, number: u64) -> Self {
        self.bytes(&number.to_le_bytes())
    }

    /// Adds a string, and its length so that neighbours cannot run together.
    pub const fn text(self, text: &str) -> Self {
        self.number(text.len() as u64).bytes(text.as_bytes())
    }

    const fn bytes(mut self, mut bytes: &[u8]) -> Self {
        while let [byte, rest @ ..] = bytes {
            self.0 = (self.0 ^ *byte as u64).wrapping_mul(0x100_0000_01b3);
            bytes = rest;
        }
        self
    }
}
