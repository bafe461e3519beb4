//! Gathers the examples, tests and benchmarks for a machine that has a GPU and no Rust.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

const LIMIT_MIB: u64 = 40;

pub fn write(sh: &Shell, target: &Path) -> Result<()> {
    let bundle = target.join("bundle");
    let build = cmd!(sh, "cargo build --release --workspace --exclude xtask --bins --test suite");
    let messages = build.arg("--message-format=json-render-diagnostics").read()?;
    sh.remove_path(&bundle)?;

    let mut files = Vec::new();
    for message in messages.lines().filter_map(|line| line.parse::<Value>().ok()) {
        if let (Some(path), Some(name)) = (message["executable"].as_str(), message["target"]["name"].as_str()) {
            files.push((path.into(), format!("bin/{name}")));
        }
    }
    files.push((target.join("dwell/live_load_next.dwell"), "data/live_load_next.dwell".into()));
    files.push(("xtask/run.sh".into(), "run.sh".into()));
    files.push(("examples/lstm/compare.py".into(), "baselines/compare_lstm.py".into()));
    for (from, to) in [("examples/search/data", "data"), ("benches/baselines", "baselines")] {
        for path in sh.read_dir(from)?.into_iter().filter(|path| path.is_file()) {
            files.push((path.clone(), format!("{to}/{}", path.file_name().unwrap_or_default().display())));
        }
    }

    let mut bytes = 0;
    for (from, to) in files {
        let to = bundle.join(to);
        sh.create_dir(to.parent().unwrap_or(&bundle))?;
        sh.copy_file(from, &to)?;
        bytes += to.metadata()?.len();
    }
    ensure!(bytes < LIMIT_MIB << 20, "the bundle has {} MiB, and the limit is {LIMIT_MIB}", bytes >> 20);
    println!("wrote {} ({} MiB); see its run.sh", bundle.display(), bytes >> 20);
    Ok(())
}
