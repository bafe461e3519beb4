//! The example runs to its end.

#[test]
fn every_round_is_right() {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_custom_kernel")).output().unwrap();
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stdout).contains("1000 rounds were right"),
        "{output:?}"
    );
}
