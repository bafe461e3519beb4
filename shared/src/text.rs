//! Text that is put together at compile time, where `format!` cannot run.

/// Writes into a buffer as much as fits, and counts it all.
pub(crate) struct Text<'a> {
    out: &'a mut [u8],
    len: usize,
}

impl<'a> Text<'a> {
    pub const fn new(out: &'a mut [u8]) -> Self {
        Self { out, len: 0 }
    }

    /// The length of all that it was given, whether that fitted or not.
    pub const fn length(&self) -> usize {
        self.len
    }

    const fn byte(&mut self, byte: u8) -> &mut Self {
        if self.len < self.out.len() {
            self.out[self.len] = byte;
        }
        self.len += 1;
        self
    }

    pub const fn put(&mut self, text: &str) -> &mut Self {
        let mut bytes = text.as_bytes();
        while let [byte, rest @ ..] = bytes {
            self.byte(*byte);
            bytes = rest;
        }
        self
    }

    pub const fn number(&mut self, number: u64) -> &mut Self {
        if number >= 10 {
            self.number(number / 10);
        }
        self.byte(b'0' + (number % 10) as u8)
    }

    /// A number as prose has it, with commas between the thousands.
    const fn grouped(&mut self, number: u64) -> &mut Self {
        if number < 1000 {
            return self.number(number);
        }
        self.grouped(number / 1000).put(",").number(number / 100 % 10).number(number / 10 % 10).number(number % 10)
    }
}

/// Checks a limit in a constant. The compiler's error points at the caller.
///
/// # Panics
///
/// Unless the condition holds, with a message that has the number between `before` and `after`.
#[track_caller]
pub const fn require(holds: bool, before: &str, number: usize, after: &str) {
    if !holds {
        let mut buffer = [0; 1024];
        let length = Text::new(&mut buffer).put(before).grouped(number as u64).put(after).length();
        if let Some((message, _)) = buffer.split_at_checked(length)
            && let Ok(message) = str::from_utf8(message)
        {
            panic!("{}", message);
        }
        panic!("{}", before);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    #[should_panic = "it takes 1,002,048 bytes"]
    fn a_broken_limit_gives_its_number_in_groups_of_three_digits() {
        super::require(false, "it takes ", 1_002_048, " bytes");
    }
}
