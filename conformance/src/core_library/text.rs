//! Comparing and searching slices and strings, UTF-8, and C strings.

use core::ffi::CStr;

use crate::data::{Random, digest, digest_all};

const PROSE: &str = "  Größe, naïve café; ΑΒΓ δέλτα\n日本語 text\tand 🦀 crabs, crabs, CRABS!\r\nthe end  ";

shard! {
    Strings, "text";

    compare_bytes(seed: u64, at: u8, change: u8) => {
        let mut random = Random(seed);
        let first = random.bytes::<70>();
        let mut second = first;
        second[usize::from(at) % 70] ^= change;
        let start = random.below(9);
        let a = &first[start..9 + random.below(62)];
        let b = &second[start..start + a.len() - random.below(2)];
        digest((a == b, a.cmp(b), a.starts_with(b), a.ends_with(b), first == second, first < second))
    };
    compare_words(seed: u64) => {
        let mut random = Random(seed);
        let words = random.letters::<12>(&[0, 0, 0, 255]).map(|byte| i32::from(byte as i8) << 9);
        let (a, b) = words.split_at(5 + random.below(3));
        digest((a == b, a.cmp(b), a.contains(&-512), a.strip_prefix(&b[..2])))
    };
    search_bytes(seed: u64, wanted: u8) => {
        let mut random = Random(seed);
        let bytes = &random.bytes::<200>()[random.below(200)..];
        let is_wanted = |&byte: &u8| byte == wanted;
        digest((bytes.contains(&wanted), bytes.iter().position(is_wanted), bytes.iter().rposition(is_wanted)))
    };
    compare_strings(a: u64, b: u64) => {
        let (a, b) = (excerpt(a), excerpt(b));
        digest((a == b, a.cmp(b), a.eq_ignore_ascii_case(b), a.starts_with(b), a.strip_suffix(b)))
    };
    find_string(text: u64, pattern: u64) => {
        let pattern = excerpt(pattern);
        let pattern = &pattern[..pattern.floor_char_boundary(5)];
        let text = excerpt(text);
        digest((text.find(pattern), text.rfind(pattern), text.contains(pattern), text.matches(pattern).count()))
    };
    find_char(text: u64, wanted: char) => {
        let text = excerpt(text);
        digest((text.find(wanted), text.rfind('🦀'), text.find(char::is_uppercase), text.split_once(',')))
    };
    split(text: u64) => {
        let text = excerpt(text);
        digest((digest_all(text.split_whitespace()), digest_all(text.lines()), digest_all(text.rsplit(", "))))
    };
    trim(text: u64) => digest((excerpt(text).trim(), excerpt(text).trim_ascii(), excerpt(text).trim_matches('e')));
    characters(text: u64) => {
        let text = excerpt(text);
        digest((text.chars().count(), digest_all(text.char_indices().rev()), digest_all(text.encode_utf16())))
    };
    damaged_utf8(seed: u64, at: u8, byte: u8) => {
        let mut bytes = [b' '; 128];
        let text = excerpt(seed);
        bytes[..text.len()].copy_from_slice(text.as_bytes());
        bytes[usize::from(at) % 128] = byte;
        let checked = str::from_utf8(&bytes).map_err(|error| (error.valid_up_to(), error.error_len()));
        let chunks = digest_all(bytes.utf8_chunks().map(|chunk| (chunk.valid(), chunk.invalid())));
        digest((checked, chunks, bytes.is_ascii()))
    };
    change_case(seed: u64) => {
        let mut bytes = Random(seed).bytes::<37>();
        bytes[..20].make_ascii_uppercase();
        bytes[17..].make_ascii_lowercase();
        digest(bytes)
    };
    c_string(seed: u64) => {
        let bytes = Random(seed).letters::<40>(b"abcdefghijklmnopq\xff\0");
        let string = CStr::from_bytes_until_nul(&bytes).ok();
        let facts = string.map(|string| (string.count_bytes(), string.to_str().ok(), string.cmp(c"hello")));
        digest((facts, CStr::from_bytes_with_nul(&bytes[..10]).is_ok()))
    };
}

fn excerpt(seed: u64) -> &'static str {
    let mut random = Random(seed);
    let rest = &PROSE[PROSE.floor_char_boundary(random.below(PROSE.len()))..];
    &rest[..rest.floor_char_boundary(random.below(PROSE.len()))]
}
