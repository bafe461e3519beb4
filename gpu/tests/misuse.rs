//! Misuse is a compile error that says what to do.

#[test]
fn misuse_is_a_readable_compile_error() {
    trybuild::TestCases::new().compile_fail("tests/misuse/*.rs");
}
