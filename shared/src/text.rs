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

    /// A JSON string.
    pub const fn quoted(&mut self, text: &str) -> &mut Self {
        self.byte(b'"');
        let mut bytes = text.as_bytes();
        while let [byte, rest @ ..] = bytes {
            match *byte {
                b'"' | b'\\' => self.byte(b'\\').byte(*byte),
                b'\n' => self.put("\\n"),
                ..b' ' => self.byte(b' '),
                _ => self.byte(*byte),
            };
            bytes = rest;
        }
        self.byte(b'"')
    }

    /// A number as prose has it, with commas between the thousands.
    const fn grouped(&mut self, number: u64) -> &mut Self {
        if number < 1000 {
            return self.number(number);
        }
        self.grouped(number / 1000).put(",").number(number / 100 % 10).number(number / 10 % 10).number(number % 10)
    }
}

/// What stands for a `{}` in the message of [`require`].
#[derive(Clone, Copy)]
pub enum Filler<'a> {
    /// Text, as it is.
    Words(&'a str),
    /// A number, with commas between the thousands.
    Figure(usize),
}

/// Checks a limit in a constant, whose own `assert!` could give no numbers. The compiler's error points at the caller.
///
/// # Panics
///
/// Unless the condition holds. Each `{}` of the message is replaced by the next filler.
#[track_caller]
pub const fn require(holds: bool, message: &str, mut fillers: &[Filler<'_>]) {
    if holds {
        return;
    }
    let mut buffer = [0; 1024];
    let mut text = Text::new(&mut buffer);
    let mut rest = message.as_bytes();
    while let [byte, after @ ..] = rest {
        if let ([b'{', b'}', after @ ..], [filler, others @ ..]) = (rest, fillers) {
            match *filler {
                Filler::Words(words) => text.put(words),
                Filler::Figure(number) => text.grouped(number as u64),
            };
            fillers = others;
            rest = after;
        } else {
            text.byte(*byte);
            rest = after;
        }
    }
    let length = text.length();
    if let Some((whole, _)) = buffer.split_at_checked(length)
        && let Ok(whole) = str::from_utf8(whole)
    {
        panic!("{}", whole);
    }
    // The fillers are too long for the buffer.
    panic!("{}", message);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "`load` takes 1,002,048 bytes"]
    fn a_broken_limit_gives_its_names_and_numbers() {
        require(false, "`{}` takes {} bytes", &[Filler::Words("load"), Filler::Figure(1_002_048)]);
    }
}
