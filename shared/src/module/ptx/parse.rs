//! Reading PTX. It finds where items and statements begin and end, and leaves judging them to the assembler.

use alloc::{string::String, vec::Vec};
use core::mem;

use super::{Item, Ptx, Statement, words};

/// The directives that end with their line instead of a semicolon.
const LINE_DIRECTIVES: [&str; 5] = [".version", ".target", ".address_size", ".file", ".loc"];

impl Ptx {
    /// Reads a file.
    pub fn parse(text: &str) -> Self {
        let text = tidy(text);
        let mut rest = text.as_str();
        let mut items = Vec::new();
        while !rest.is_empty() {
            items.push(take_item(&mut rest));
        }
        Self { items }
    }
}

impl Statement {
    /// Reads a run of statements.
    pub fn parse(text: &str) -> Vec<Self> {
        take_body(&mut tidy(text).as_str())
    }
}

/// Drops comments and padding, and shortens labels, since programs embed the text. Only a directive that ends
/// with its line keeps the newline.
fn tidy(text: &str) -> String {
    let mut tidied = String::with_capacity(text.len());
    for line in text.lines() {
        let code = line.split_once("//").map_or(line, |(code, _)| code).trim_ascii();
        for word in code.split_ascii_whitespace() {
            tidied.push_str(word);
            if !word.ends_with(',') {
                tidied.push(' ');
            }
        }
        if is_line_directive(code) {
            tidied.push('\n');
        }
    }
    tidied.replace("$L__BB", "$L")
}

fn is_line_directive(text: &str) -> bool {
    text.starts_with('.') && text.split_ascii_whitespace().next().is_some_and(|word| LINE_DIRECTIVES.contains(&word))
}

/// Takes the first `len` bytes and the space after them.
fn take<'a>(rest: &mut &'a str, len: usize) -> &'a str {
    let (taken, after) = rest.split_at(len);
    *rest = after.trim_ascii_start();
    taken.trim_ascii()
}

/// Takes everything up to and with `end`.
fn take_through<'a>(rest: &mut &'a str, end: char) -> &'a str {
    take(rest, rest.find(end).map_or(rest.len(), |at| at + 1))
}

fn take_item(rest: &mut &str) -> Item {
    let directive = |text: &str| Item { name: String::new(), head: text.into(), body: None };
    if is_line_directive(rest) {
        return directive(take_through(rest, '\n'));
    }
    if rest.starts_with(".section") {
        return directive(take_through(rest, '}'));
    }
    let end = rest.find(['{', '=', ';']).unwrap_or(rest.len());
    // A function's result stands in brackets before its name.
    let mut outside_brackets = rest[..end].split(['(', ')']).step_by(2).flat_map(words);
    let name = outside_brackets.find(|word| !word.starts_with(|c: char| c == '.' || c.is_ascii_digit()));
    let name = name.unwrap_or_default().into();
    if rest[end..].starts_with('{') {
        let head = take(rest, end).into();
        take(rest, 1);
        Item { name, head, body: Some(take_body(rest)) }
    } else {
        Item { name, head: take_through(rest, ';').into(), body: None }
    }
}

/// Takes statements up to the brace that closes the body, and that brace.
fn take_body(rest: &mut &str) -> Vec<Statement> {
    let mut body = Vec::new();
    let mut depth = 0;
    let mut location = String::new();
    while let Some(first) = rest.bytes().next() {
        let text = match first {
            b'}' if depth == 0 => {
                take(rest, 1);
                break;
            }
            b'{' | b'}' => {
                depth += if first == b'{' { 1 } else { -1 };
                take(rest, 1)
            }
            _ if is_line_directive(rest) => {
                location.extend([take_through(rest, '\n'), "\n"]);
                continue;
            }
            _ => take_through(rest, if is_label(rest) { ':' } else { ';' }),
        };
        body.push(Statement { text: text.into(), location: mem::take(&mut location) });
    }
    body.extend((!location.is_empty()).then(|| Statement { text: String::new(), location }));
    body
}

fn is_label(text: &str) -> bool {
    text.bytes().find(|&byte| !(byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b' '))) == Some(b':')
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;

    const SAMPLE: &str = "// Generated
.version 7.0
.target sm_80
.extern .func (.param .b32 result) sinf
(
    .param .b32 x
)
;
.global .align 8 .u64 table[2] = {f, 7};
.visible .entry kernel(
    .param .align 8 .b8 lease[72]
)
.maxntid 32, 1, 1
{
    .local .align 8 .b8 depot[8]; // frame
    .loc 1 5 3
$L__BB0_1:
    { .reg .pred p; @!p st.shared::cta.v2.b32 [%rd1+8], {%r1, %r2}; }
    prototype_0 : .callprototype ()_ (.param .b64 _);
    call %rd2,
    (
    param0
    )
    , prototype_0;
}
.section .debug_str { $L__info: .b8 95,0 }
.file 1 \"src/lib.rs\"
";

    #[test]
    fn items_have_their_names_and_bodies_their_statements() {
        let ptx = Ptx::parse(SAMPLE);
        let names = Vec::from_iter(ptx.items.iter().map(|item| &*item.name));
        assert_eq!(names, ["", "", "sinf", "table", "kernel", "", ""]);
        assert_eq!(ptx.directive(".target"), Some("sm_80"));

        let kernel = ptx.functions().next().unwrap();
        assert!(kernel.is_kernel() && ptx.items[2].is_external());
        let opcodes = Vec::from_iter(kernel.instructions().map(|instruction| instruction.opcode));
        assert_eq!(opcodes, ["st.shared::cta.v2.b32", "call"]);
        let store = kernel.instructions().next().unwrap();
        assert_eq!((store.guard, store.operation(), store.suffix()), ("@!p ", "st", "b32"));
        assert_eq!(store.operands(), ["[%rd1+8]", "{%r1,%r2}"]);
    }

    #[test]
    fn printed_text_parses_to_the_same_file() {
        let ptx = Ptx::parse(SAMPLE);
        assert_eq!(Ptx::parse(&ptx.to_string()), ptx);
    }

    #[test]
    fn no_prefix_of_a_file_panics_or_loses_text() {
        let visible = |text: &str| text.bytes().filter(u8::is_ascii_alphanumeric).count();
        for len in 0..SAMPLE.len() {
            assert_eq!(visible(&Ptx::parse(&SAMPLE[..len]).to_string()), visible(&tidy(&SAMPLE[..len])), "{len}");
        }
    }
}
