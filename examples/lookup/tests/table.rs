//! The table at its edges, and the program.

use lookup::{MISSING, SLOTS, Table};

#[test]
fn a_full_table_keeps_what_it_has_and_replaces_values() -> dwell::Result<()> {
    let device = dwell::Device::best()?;
    let table = device.start::<Table>()?;
    let insert = |keys: &[u64], value| table.insert(&device.upload(keys)?, &device.upload(&vec![value; keys.len()])?);
    assert_eq!((insert(&[u64::MAX], 1)?, table.find(u64::MAX)?), (0, MISSING));
    assert_eq!(insert(&Vec::from_iter(0..SLOTS as u64), 1)? as usize, SLOTS);
    assert_eq!(insert(&[5, 1 << 40], 2)? as usize, SLOTS);
    assert_eq!(table.map().find([4, 5, 1 << 40])?, [1, 2, MISSING]);
    Ok(())
}

#[test]
fn the_program_checks_every_answer() {
    let output = std::process::Command::new(env!("CARGO_BIN_EXE_lookup")).args(["--keys", "300000"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("4 threads each had 300000 right answers"), "{output:?}");
}
