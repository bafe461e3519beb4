//! The example runs to its end.

#[test]
fn every_round_is_right_with_either_kind_of_child() {
    for options in [&[][..], &["--grid"]] {
        let output = std::process::Command::new(env!("CARGO_BIN_EXE_ping_pong")).args(options).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains("100 rounds were right"), "{output:?}");
    }
}
