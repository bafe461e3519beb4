//! Misuse is a compile error that says what to do.

#[test]
fn misuse_is_a_readable_compile_error() {
    let cases = trybuild::TestCases::new();
    // With a case that passes, trybuild builds in full, and so generates code for the services at the limits.
    cases.pass("tests/misuse/allowed/*.rs");
    cases.compile_fail("tests/misuse/*.rs");
}
