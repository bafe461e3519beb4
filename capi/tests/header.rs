//! The header is checked in, so that C users need no generator.

use std::path::Path;

#[test]
fn the_header_is_what_the_source_gives() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let path = folder.join("include/dwell.h");
    let mut header = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(folder.join("src/lib.rs"))
        .generate()
        .unwrap()
        .write(&mut header);
    if std::env::var_os("DWELL_BLESS").is_some() {
        std::fs::write(&path, &header).unwrap();
    }
    assert!(std::fs::read(path).unwrap() == header, "dwell.h is out of date; run this test with DWELL_BLESS=1");
}
