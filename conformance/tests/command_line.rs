//! Runs the binary as a user without a GPU would.

use std::io::{Read, Seek};
use std::process::Command;
use std::time::{Duration, Instant};

const DEADLINE: Duration = Duration::from_secs(120);

/// The binary's exit code, and all that it printed. It sees no GPU.
fn conformance(arguments: &[&str]) -> (Option<i32>, String) {
    let mut log = tempfile::tempfile().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_conformance"));
    command.args(arguments).env("CUDA_VISIBLE_DEVICES", "");
    let mut child = command.stdout(log.try_clone().unwrap()).stderr(log.try_clone().unwrap()).spawn().unwrap();
    let start = Instant::now();
    while child.try_wait().unwrap().is_none() {
        if start.elapsed() > DEADLINE {
            child.kill().unwrap();
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    let mut printed = String::new();
    log.rewind().unwrap();
    log.read_to_string(&mut printed).unwrap();
    (child.wait().unwrap().code(), printed)
}

#[test]
fn every_group_agrees_on_the_simulator_which_claims_no_pass() {
    let (code, printed) = conformance(&["--simulator", "--inputs", "24"]);
    assert_eq!(code, Some(0), "{printed}");
    for group in dwell_conformance::host::GROUPS.iter().filter(|group| !group.shards.is_empty()) {
        assert!(printed.lines().any(|line| line.starts_with(group.name)), "{printed}");
    }
    assert!(printed.contains("proves nothing") && !printed.contains("Passed"), "{printed}");
}

#[test]
fn without_a_gpu_it_refuses() {
    let (code, printed) = conformance(&[]);
    assert_eq!(code, Some(2), "{printed}");
    assert!(printed.contains("needs a GPU"), "{printed}");
}

#[test]
fn a_filter_that_matches_nothing_is_no_pass() {
    let (code, printed) = conformance(&["--simulator", "no_such_case"]);
    assert_eq!(code, Some(2), "{printed}");
    assert!(printed.contains("no case to run"), "{printed}");
}
