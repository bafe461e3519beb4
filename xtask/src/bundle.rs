//! Gathers the examples, tests and benchmarks for a machine that has a GPU and no Rust.

use std::path::{Path, PathBuf};

use anyhow::Result;
use cargo_metadata::{Artifact, Message};
use xshell::{Shell, cmd};

use crate::python;

/// The folders whose files are copied, and where to. The tests of C and Python find theirs as in the repository.
const FOLDERS: [(&str, &str); 8] = [
    ("benches/baselines", "benches/baselines"),
    ("benches/python", "benches/python"),
    ("capi/include", "capi/include"),
    ("examples/search/data", "examples/search/data"),
    ("examples/three_libraries", "examples/three_libraries"),
    ("python/dwell", "python/dwell"),
    ("python/examples", "python/examples"),
    ("tests/languages", "tests/languages"),
];

pub fn write(sh: &Shell, target: &Path, home: &Path) -> Result<()> {
    let bundle = target.join("bundle");
    let release = target.join("release");
    // The conformance suite is larger than all the rest, and like `generate` it needs none of these files.
    let left_out =
        ["xtask", "cargo-dwell", "dwell-conformance", "generate"].map(|package| format!("--exclude={package}"));
    let build = cmd!(sh, "cargo build --release --workspace {left_out...}");
    let build =
        build.args(["--lib", "--bins", "--examples", "--test=suite", "--message-format=json-render-diagnostics"]);
    let messages = build.read()?;
    sh.remove_path(&bundle)?;

    let mut files: Vec<(PathBuf, String)> = vec![
        (home.join("live_load_next.dwell"), "lib/live_load_next.dwell".into()),
        (release.join("libdwell_python.so"), "python/dwell/_native.abi3.so".into()),
        ("xtask/run.sh".into(), "run.sh".into()),
        ("examples/generate/compare_logits.py".into(), "examples/generate/compare_logits.py".into()),
        ("examples/lstm/compare.py".into(), "examples/lstm/compare.py".into()),
    ];
    let services =
        ["search_collection", "search_service", "test_services"].map(|name| format!("examples/lib{name}.so"));
    for library in services.into_iter().chain(["libdwell.so", "libthree_libraries.so"].map(String::from)) {
        files.push((release.join(&library), format!("lib/{library}")));
    }
    for message in Message::parse_stream(messages.as_bytes()) {
        // `report` has the twins in it.
        if let Message::CompilerArtifact(Artifact { executable: Some(path), target, .. }) = message?
            && target.name != "twins"
        {
            files.push((path.into(), format!("bin/{}", target.name)));
        }
    }
    for (from, to) in FOLDERS {
        for path in sh.read_dir(from)?.into_iter().filter(|path| path.is_file()) {
            files.push((path.clone(), format!("{to}/{}", path.file_name().unwrap_or_default().display())));
        }
    }

    for (from, to) in files {
        let to = bundle.join(to);
        sh.create_dir(to.parent().unwrap_or(&bundle))?;
        sh.copy_file(from, &to)?;
    }
    python::declare_test_services(sh, home, &bundle.join("lib"))?;
    std::os::unix::fs::symlink("../../lib/libdwell.so", bundle.join("python/dwell/libdwell.so"))?;
    cmd!(sh, "tar -C {target} -czf {target}/bundle.tar.gz bundle").run()?;
    println!("wrote {} and its .tar.gz; see its run.sh", bundle.display());
    Ok(())
}
