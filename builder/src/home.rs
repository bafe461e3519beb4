//! `target/dwell`, the folder in which the builder works.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

/// One build script's turn with the folder.
pub struct Home {
    /// All services share it, so `core` and their dependencies are built once. It is apart from the outer build's
    /// folders, which cargo has locked. With `build.build-dir` it is in that folder instead of `target`.
    pub path: PathBuf,
    /// Where module files go: the same folder, or with `--target`, `target/TRIPLE/dwell`.
    pub modules: PathBuf,
    _turn: fs::File,
}

impl Home {
    /// Waits for other build scripts.
    pub fn enter(out: &Path) -> Result<Self> {
        let [path, modules] = folders(out, &env::var("TARGET").unwrap_or_default());
        let lock = || -> std::io::Result<_> {
            fs::create_dir_all(&path)?;
            let file = fs::File::create(path.join("lock"))?;
            file.lock().map(|()| file)
        };
        Ok(Self { _turn: lock().with_context(|| format!("cannot lock {}", path.display()))?, path, modules })
    }

    /// Where a package's module file goes, unless its build script names a place.
    pub fn module(&self, package: &str) -> PathBuf {
        self.modules.join(format!("{package}.dwell"))
    }

    /// Whether this is the first build script here to ask about `subject`.
    pub fn is_first_to_mention(&self, subject: &str) -> bool {
        fs::File::create_new(self.path.join(subject)).is_ok()
    }
}

/// `out` is `target/[TRIPLE/]PROFILE/build/PACKAGE-HASH/out`, or in cargo's new layout, `.../build/PACKAGE/HASH/out`.
fn folders(out: &Path, triple: &str) -> [PathBuf; 2] {
    let build = out.ancestors().find(|folder| folder.ends_with("build"));
    let of_triple = build.and_then(|build| build.ancestors().nth(2)).unwrap_or(out);
    let root = of_triple.parent().filter(|_| of_triple.file_name() == Some(triple.as_ref())).unwrap_or(of_triple);
    [root, of_triple].map(|folder| folder.join("dwell"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_layout_of_the_outer_build_shares_one_home() {
        for (out, modules) in [
            ("/build/target/debug/build/a-1f/out", "/build/target/dwell"),
            ("/build/target/release/build/a/1f/out", "/build/target/dwell"),
            ("/build/target/x86_64-linux/debug/build/a-1f/out", "/build/target/x86_64-linux/dwell"),
        ] {
            assert_eq!(folders(out.as_ref(), "x86_64-linux"), ["/build/target/dwell", modules].map(PathBuf::from));
        }
    }
}
