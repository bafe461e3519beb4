//! Which compiler to use, and where Rust-CUDA's is.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

/// Chooses the compiler for every build script that does not.
pub const COMPILER_VARIABLE: &str = "DWELL_COMPILER";
/// Where `cuda_builder` also looks for the back end. Cargo adds the folder of a build script's dependencies.
pub const SEARCH_VARIABLE: &str = "LD_LIBRARY_PATH";
const BACK_END: &str = "librustc_codegen_nvvm.so";

/// What to do when Rust-CUDA's back end is missing or does not load.
pub const REMEDY: &str = "Install Rust-CUDA as its guide says (https://rust-gpu.github.io/rust-cuda/): \
    the CUDA toolkit, LLVM 7, and its pinned nightly with `rustc-dev`. Build its `rustc_codegen_nvvm` crate and \
    this package with that same toolchain, and put the folders of librustc_codegen_nvvm.so and libnvvm.so in \
    LD_LIBRARY_PATH.";

/// What turns a service into PTX.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compiler {
    /// rustc's own NVPTX back end, for sm_70 and newer. `DWELL_COMPILER=rustc` chooses it.
    #[default]
    Rustc,
    /// Rust-CUDA's `rustc_codegen_nvvm`, for sm_75 and newer. `DWELL_COMPILER=rust-cuda` chooses it.
    /// `librustc_codegen_nvvm.so` must be in `LD_LIBRARY_PATH`, built by the toolchain in use.
    RustCuda,
}

impl Compiler {
    /// The compiler that a value of [`COMPILER_VARIABLE`] names.
    pub(crate) fn named(name: &OsStr) -> Result<Self> {
        match name.to_str() {
            Some("") => Ok(Self::default()),
            Some("rustc") => Ok(Self::Rustc),
            Some("rust-cuda") => Ok(Self::RustCuda),
            _ => bail!("{COMPILER_VARIABLE} is `{}`; it must be `rustc` or `rust-cuda`", name.display()),
        }
    }

    /// The compute capabilities that get PTX of their own. From 80 on there are instructions for warp
    /// reductions and asynchronous copies. CUDA 13's NVVM has nothing below 75.
    pub(crate) fn targets(self) -> [u32; 2] {
        match self {
            Self::Rustc => [70, 80],
            Self::RustCuda => [75, 80],
        }
    }
}

/// Rust-CUDA's back end, in the first folder of `search` that has one.
pub fn find_back_end(search: &OsStr) -> Result<PathBuf> {
    // Cargo puts a hash in the name of a library from a git dependency.
    let is_back_end = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name == BACK_END || name.starts_with("librustc_codegen_nvvm-") && name.ends_with(".so")
    };
    let newest = |folder: &Path| {
        let files = folder.read_dir().ok()?.filter_map(|entry| Some(entry.ok()?.path()));
        files.filter(is_back_end).max_by_key(|path| path.metadata().and_then(|file| file.modified()).ok())
    };
    let found = env::split_paths(search).find_map(|folder| newest(&folder)?.canonicalize().ok());
    found.with_context(|| {
        format!("Rust-CUDA was asked for, and no folder in {SEARCH_VARIABLE} has {BACK_END}.\n{REMEDY}")
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_known_names_choose_a_compiler() {
        let named = |name: &str| Compiler::named(name.as_ref()).map_err(|error| error.to_string());
        assert_eq!(
            ["", "rustc", "rust-cuda"].map(named),
            [Compiler::Rustc, Compiler::Rustc, Compiler::RustCuda].map(Ok)
        );
        assert_eq!(named("nvcc"), Err("DWELL_COMPILER is `nvcc`; it must be `rustc` or `rust-cuda`".into()));
    }

    #[test]
    fn the_first_folder_with_a_back_end_wins_whether_or_not_its_name_has_a_hash() {
        let root = tempfile::tempdir().unwrap();
        let folders =
            ["absent", "others", "hashed", "plain"].map(|name| root.path().canonicalize().unwrap().join(name));
        let names = ["librustc_codegen_nvvm_macros-1f.so", "librustc_codegen_nvvm-1f.so", BACK_END];
        for (folder, name) in folders[1..].iter().zip(names) {
            fs::create_dir(folder).unwrap();
            fs::write(folder.join(name), "").unwrap();
        }
        let find = |folders: &[PathBuf]| find_back_end(&env::join_paths(folders).unwrap()).ok();
        assert_eq!(find(&folders[..2]), None);
        assert_eq!(find(&folders), Some(folders[2].join(names[1])));
        assert_eq!(find(&folders[3..]), Some(folders[3].join(BACK_END)));
    }
}
