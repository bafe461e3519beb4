//! The compiler for the GPU target: the user's own rustc, with or without Rust-CUDA's back end, and `core`
//! built from source.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use rustc_build_sysroot::{SysrootBuilder, SysrootConfig};

use crate::compiler::{self, Compiler};
use crate::variable;

pub const TRIPLE: &str = "nvptx64-nvidia-cuda";
/// Names the `library` folder of Rust's sources, where they are not in the toolchain.
pub const SOURCE_VARIABLE: &str = "DWELL_RUST_SRC";
const SOURCES_IN_PREFIX: &str = "lib/rustlib/src/rust/library";

/// Jump threading copies barriers onto divergent paths, which hangs a block.
const FLAGS: [&str; 2] = ["-Cpanic=abort", "-Zmir-enable-passes=-JumpThreading"];

/// What Rust-CUDA needs besides.
const NVVM_FLAGS: [&str; 5] = [
    // Its attributes belong to a tool.
    "-Zcrate-attr=feature(register_tool)",
    "-Zcrate-attr=register_tool(nvvm_internal)",
    // `cuda_std` depends on crates that would ask for `std`.
    "-Zcrate-attr=no_std",
    // Without names, a type that points to itself overflows the compiler's stack.
    "-Zfewer-names=no",
    // `libm` becomes libdevice. As with the default compiler, nothing fuses `a * b + c`.
    "-Cllvm-args=--override-libm -fma=0",
];

/// Acts on `dwell-gpu`'s hint about which pointers are on chip. The back end runs the same pass, but
/// without the dominator tree that it needs to trust a hint.
const ADDRESS_SPACES: &str = "-Cpasses=function(require<domtree>,infer-address-spaces)";

/// One build script's turn with `target/dwell`.
pub struct Home {
    /// All services share it, so `core` and their dependencies are built once. It is apart from the
    /// outer build's folders, which cargo has locked.
    pub path: PathBuf,
    _turn: fs::File,
}

impl Home {
    /// Waits for other build scripts.
    pub fn enter(out: &Path) -> Result<Self> {
        // `out` is TARGET/PROFILE/build/PACKAGE/out.
        let build = out.ancestors().find(|folder| folder.ends_with("build"));
        let path = build.and_then(|build| build.ancestors().nth(2)).unwrap_or(out).join("dwell");
        let lock = || -> std::io::Result<_> {
            fs::create_dir_all(&path)?;
            let file = fs::File::create(path.join("lock"))?;
            file.lock().map(|()| file)
        };
        Ok(Self { _turn: lock().with_context(|| format!("cannot lock {}", path.display()))?, path })
    }
}

/// A compiler that is ready for device crates.
pub struct Toolchain {
    pub compiler: Compiler,
    /// Rust-CUDA's back end, if that is the compiler.
    pub back_end: Option<PathBuf>,
    /// Where this compiler's `core` and crates are built.
    pub folder: PathBuf,
}

impl Toolchain {
    /// Finds the compiler, then builds `core` unless that is done.
    pub fn prepare(compiler: Compiler, home: &Home) -> Result<Self> {
        let mut toolchain = Self { compiler, back_end: None, folder: home.path.clone() };
        if compiler == Compiler::RustCuda {
            let back_end = compiler::find_back_end(&env::var_os(compiler::SEARCH_VARIABLE).unwrap_or_default())?;
            (toolchain.back_end, toolchain.folder) = (Some(back_end.clone()), home.path.join("rust-cuda"));
            let flags = toolchain.core_flags();
            if let Err(error) =
                toolchain.ask(flags.iter().map(String::as_str).chain(["--print=cfg", "--target", TRIPLE]))
            {
                bail!("{} does not load: {error:#}\n{}", back_end.display(), compiler::REMEDY);
            }
        }

        let sources = toolchain.sources(home)?;
        SysrootBuilder::new(&toolchain.sysroot(), TRIPLE)
            .sysroot_config(SysrootConfig::NoStd)
            .rustflags(toolchain.core_flags())
            .cargo(toolchain.command("CARGO")?)
            .build_from_source(&sources)
            .with_context(|| format!("cannot build `core` for the GPU from {}", sources.display()))?;
        Ok(toolchain)
    }

    /// The flags of a device crate for this compute capability.
    pub fn flags(&self, sm: u32) -> Vec<String> {
        let mut flags = self.common_flags(sm);
        flags.extend((self.compiler == Compiler::Rustc).then(|| ADDRESS_SPACES.into()));
        flags.push(format!("--sysroot={}", self.sysroot().display()));
        flags
    }

    fn core_flags(&self) -> Vec<String> {
        self.common_flags(self.compiler.targets()[0])
    }

    fn common_flags(&self, sm: u32) -> Vec<String> {
        let mut flags = Vec::from(FLAGS.map(String::from));
        if let Some(back_end) = &self.back_end {
            flags.extend([
                format!("-Zcodegen-backend={}", back_end.display()),
                format!("-Cllvm-args=-arch=compute_{sm}"),
            ]);
            flags.extend(NVVM_FLAGS.map(String::from));
        } else {
            flags.push(format!("-Ctarget-cpu=sm_{sm}"));
        }
        flags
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
        self.folder.join("sysroot")
    }

    /// What rustc prints for these arguments.
    fn ask<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Result<String> {
        let output = self.command("RUSTC")?.args(arguments).output().context("cannot run rustc")?;
        ensure!(output.status.success(), "rustc failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    fn sources(&self, home: &Home) -> Result<PathBuf> {
        let version = self.ask(["--version"])?.split(' ').nth(1).unwrap_or_default().to_owned();
        let chosen = env::var_os(SOURCE_VARIABLE).map(PathBuf::from);
        find_sources(chosen, self.ask(["--print", "sysroot"])?.as_ref(), &home.path, &version)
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
