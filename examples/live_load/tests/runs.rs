//! The example runs to its end.

#[test]
fn calls_stay_in_order_and_end_on_the_new_version() {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_live_load")).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("all in order") && text.contains("version 2"), "{output:?}");
}
