//! The snapshot of the public API.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

/// Each crate, and what its public items' paths have. `dwell-gpu` re-exports one module of the internal crate.
const CRATES: [(&str, &str); 4] =
    [("dwell", ""), ("dwell_gpu", ""), ("dwell_builder", ""), ("dwell_shared", "::checksummed")];

/// The compiler implements these traits, and programs cannot name them.
const UNSTABLE: [&str; 2] = ["Freeze for", "UnsafeUnpin for"];

/// Each snapshot's path, and the text that it should have. It fails if rustdoc has a warning.
fn snapshots(sh: &Shell, target: &Path) -> Result<Vec<(String, String)>> {
    let rustdoc = sh.current_dir().join("xtask/rustdoc-json.sh");
    let packages = CRATES.map(|(name, _)| format!("--package={}", name.replace('_', "-")));
    cmd!(sh, "cargo doc --no-deps {packages...}").env("RUSTDOC", rustdoc).env("RUSTDOCFLAGS", "-D warnings").run()?;
    let snapshot = |(name, part)| {
        let builder = public_api::Builder::from_rustdoc_json(target.join(format!("doc/{name}.json")));
        let api = builder.omit_blanket_impls(true).build().context("cannot read this compiler's rustdoc output")?;
        let is_public = |line: &String| line.contains(part) && !UNSTABLE.iter().any(|name| line.contains(name));
        Ok((format!("docs/api/{name}.txt"), api.items().map(|item| format!("{item}\n")).filter(is_public).collect()))
    };
    CRATES.into_iter().map(snapshot).collect()
}

pub fn write(sh: &Shell, target: &Path) -> Result<()> {
    snapshots(sh, target)?.into_iter().try_for_each(|(path, text)| Ok(sh.write_file(path, text)?))
}

pub fn compare(sh: &Shell, target: &Path) -> Result<()> {
    for (path, text) in snapshots(sh, target)? {
        let stored = sh.read_file(&path)?;
        let lost = Vec::from_iter(stored.lines().filter(|line| !text.lines().any(|own| own == *line))).join("\n");
        ensure!(lost.is_empty(), "released programs may use these lines of {path}, which no longer hold:\n{lost}");
        ensure!(stored == text, "the public API has grown; if that is meant, run `cargo xtask api`");
    }
    Ok(())
}
