//! The compiler for the GPU target: the user's own rustc, with `core` built from source.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use rustc_build_sysroot::{SysrootBuilder, SysrootConfig};

use crate::variable;

pub const TRIPLE: &str = "nvptx64-nvidia-cuda";
/// Names the `library` folder of Rust's sources, where they are not in the toolchain.
pub const SOURCE_VARIABLE: &str = "DWELL_RUST_SRC";
const SOURCES_IN_PREFIX: &str = "lib/rustlib/src/rust/library";

/// Jump threading copies barriers onto divergent paths, which hangs a block.
const FLAGS: [&str; 3] = ["-Cpanic=abort", "-Ctarget-cpu=sm_70", "-Zmir-enable-passes=-JumpThreading"];

/// Acts on `dwell-gpu`'s hint about which pointers are on chip. The back end runs the same pass, but
/// without the dominator tree that it needs to trust a hint.
const ADDRESS_SPACES: &str = "-Cpasses=function(require<domtree>,infer-address-spaces)";

/// One build script's turn with the compiler.
pub struct Toolchain {
    /// `target/dwell`. All services share it, so `core` and their dependencies are built once. It is
    /// apart from the outer build's folders, which cargo has locked.
    pub home: PathBuf,
    _turn: fs::File,
}

impl Toolchain {
    /// Waits for other build scripts, then builds `core` unless that is done.
    pub fn prepare(out: &Path) -> Result<Self> {
        // `out` is TARGET/PROFILE/build/PACKAGE/out.
        let build = out.ancestors().find(|folder| folder.ends_with("build"));
        let home = build.and_then(|build| build.ancestors().nth(2)).unwrap_or(out).join("dwell");
        let lock = || -> std::io::Result<_> {
            fs::create_dir_all(&home)?;
            let file = fs::File::create(home.join("lock"))?;
            file.lock().map(|()| file)
        };
        let toolchain = Self { _turn: lock().with_context(|| format!("cannot lock {}", home.display()))?, home };

        let sources = toolchain.sources()?;
        SysrootBuilder::new(&toolchain.sysroot(), TRIPLE)
            .sysroot_config(SysrootConfig::NoStd)
            .rustflags(FLAGS)
            .cargo(toolchain.command("CARGO")?)
            .build_from_source(&sources)
            .with_context(|| format!("cannot build `core` for the GPU from {}", sources.display()))?;
        Ok(toolchain)
    }

    /// The flags of every device crate.
    pub fn flags(&self) -> Vec<String> {
        let sysroot = format!("--sysroot={}", self.sysroot().display());
        FLAGS.into_iter().chain([ADDRESS_SPACES, &sysroot]).map(String::from).collect()
    }

    /// The outer build's `CARGO` or `RUSTC`, free of that build's settings and with unstable features on.
    pub fn command(&self, tool: &str) -> Result<Command> {
        let mut command = Command::new(variable(tool)?);
        let outer = ["CARGO_FEATURE_", "CARGO_CFG_", "CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "CARGO_BUILD_TARGET"];
        for (name, _) in env::vars_os() {
            if outer.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        // An empty wrapper also overrides one in a configuration file.
        command.env("RUSTC_WRAPPER", "").env("RUSTC_WORKSPACE_WRAPPER", "").env("RUSTC_BOOTSTRAP", "1");
        command.env_remove("DWELL_MODULES");
        Ok(command)
    }

    fn sysroot(&self) -> PathBuf {
        self.home.join("sysroot")
    }

    fn sources(&self) -> Result<PathBuf> {
        let ask = |arguments: &[&str]| -> Result<String> {
            let output = self.command("RUSTC")?.args(arguments).output().context("cannot run rustc")?;
            ensure!(output.status.success(), "rustc failed: {}", String::from_utf8_lossy(&output.stderr));
            Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
        };
        let version = ask(&["--version"])?.split(' ').nth(1).unwrap_or_default().to_owned();
        let chosen = env::var_os(SOURCE_VARIABLE).map(PathBuf::from);
        find_sources(chosen, ask(&["--print", "sysroot"])?.as_ref(), &self.home, &version)
    }
}

fn find_sources(chosen: Option<PathBuf>, sysroot: &Path, home: &Path, version: &str) -> Result<PathBuf> {
    let has_core = |library: &PathBuf| library.join("core/Cargo.toml").exists();
    if let Some(library) = chosen {
        ensure!(has_core(&library), "{SOURCE_VARIABLE} names {}, which has no `core` crate", library.display());
        return Ok(library);
    }
    let prefix = home.join(format!("rust-src-{version}"));
    match [sysroot, &prefix].map(|prefix| prefix.join(SOURCES_IN_PREFIX)).into_iter().find(has_core) {
        Some(library) => Ok(library),
        None => bail!(
            "building for the GPU needs the sources of Rust {version}. Install them with\n\n    \
             rustup component add rust-src\n\nor, where rustup cannot download,\n\n    \
             micromamba create -y --no-deps -p {} -c conda-forge rust-src={version}\n",
            prefix.display()
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_sources_give_a_command_whose_result_is_then_found() {
        let root = tempfile::tempdir().unwrap();
        let find = || find_sources(None, &root.path().join("toolchain"), root.path(), "1.95.0");
        let message = find().unwrap_err().to_string();
        assert!(message.contains("rustup component add rust-src") && message.contains("rust-src=1.95.0"), "{message}");

        let prefix = message.split(" -p ").nth(1).unwrap().split(" -c ").next().unwrap();
        let library = Path::new(prefix).join(SOURCES_IN_PREFIX);
        fs::create_dir_all(library.join("core")).unwrap();
        fs::write(library.join("core/Cargo.toml"), "").unwrap();
        assert_eq!(find().unwrap(), library);
    }
}
