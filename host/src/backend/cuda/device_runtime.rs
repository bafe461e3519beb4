//! Finds CUDA's device runtime, which child grids need and which dwell may not ship.

use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, fs};

const ARCHIVE: &str = "libcudadevrt.a";
const VARIABLE: &str = "DWELL_CUDADEVRT";

/// The archive's bytes, or why there are none.
pub fn read() -> Result<Vec<u8>, String> {
    let compilers = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>();
    let beside_nvcc =
        compilers.into_iter().filter_map(|bin| Some(bin.join("nvcc").canonicalize().ok()?.parent()?.parent()?.into()));
    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    find(env::var_os(VARIABLE), named.chain(beside_nvcc).chain(["/usr/local/cuda", "/usr"].map(PathBuf::from)))
}

fn find(chosen: Option<OsString>, roots: impl Iterator<Item = PathBuf>) -> Result<Vec<u8>, String> {
    if let Some(path) = chosen {
        return fs::read(&path).map_err(|error| format!("{VARIABLE} names {}: {error}", path.display()));
    }
    let arch = env::consts::ARCH;
    let folders = ["lib64".into(), "lib".into(), format!("targets/{arch}-linux/lib"), format!("lib/{arch}-linux-gnu")];
    let mut paths = roots.flat_map(|root| folders.clone().map(|folder| root.join(folder).join(ARCHIVE)));
    paths.find_map(|path| fs::read(path).ok()).ok_or_else(|| {
        format!(
            "its child grids need {ARCHIVE}, from CUDA 12 or newer. Install the CUDA toolkit or conda-forge's \
             cuda-cudart-static, and set CUDA_HOME to its folder or {VARIABLE} to the file"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_archive_names_the_fix() {
        let message = find(None, ["/no/such/folder".into()].into_iter()).unwrap_err();
        assert!(message.contains(ARCHIVE) && message.contains("CUDA_HOME") && message.contains(VARIABLE), "{message}");
        assert!(find(Some("/no/such.a".into()), [].into_iter()).unwrap_err().contains("/no/such.a"));
    }
}
