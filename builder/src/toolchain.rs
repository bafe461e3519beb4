//! The compiler for the GPU target: rustc, with or without Rust-CUDA's back end, and `core` built from source.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use rustc_build_sysroot::{SysrootBuilder, SysrootConfig};

use crate::compiler::{self, Compiler};
use crate::home::Home;
use crate::invocation::Invocation;
use crate::rust::{Rust, TRIPLE, output};

/// Jump threading copies barriers onto divergent paths, which hangs a block.
const FLAGS: [&str; 2] = ["-Cpanic=abort", "-Zmir-enable-passes=-JumpThreading"];

/// Device code is always optimised. As flags, these also override a profile's settings for single packages, and leave
/// procedural macros alone.
const OPTIMISED: [&str; 4] = ["-Copt-level=3", "-Cdebug-assertions=off", "-Coverflow-checks=off", "-Ccodegen-units=1"];

/// What the default compiler needs besides, for every crate but those of the sysroot.
const RUSTC_FLAGS: [&str; 2] = [
    // The builder optimises the whole program itself, once it has bound the intrinsics.
    "-Cno-prepopulate-passes",
    // For its messages. The PTX has none of it.
    "-Cdebuginfo=line-tables-only",
];

/// What Rust-CUDA needs besides.
const NVVM_FLAGS: [&str; 7] = [
    // Its attributes belong to a tool.
    "-Zcrate-attr=feature(register_tool)",
    "-Zcrate-attr=register_tool(nvvm_internal)",
    // `cuda_std` depends on crates that would ask for `std`.
    "-Zcrate-attr=no_std",
    // Without names, a type that points to itself overflows the compiler's stack.
    "-Zfewer-names=no",
    // NVVM refuses some of what LLVM 7's vectorisers make, as of `u128::swap_bytes`.
    "-Cno-vectorize-slp",
    "-Cno-vectorize-loops",
    // `libm` becomes libdevice. As with the default compiler, nothing fuses `a * b + c`.
    "-Cllvm-args=--override-libm -fma=0",
];

/// A compiler that is ready for device crates.
pub struct Toolchain {
    pub compiler: Compiler,
    pub rust: Rust,
    /// Rust-CUDA's back end, if that is the compiler.
    pub back_end: Option<PathBuf>,
    /// Where this compiler's `core` and crates are built.
    pub folder: PathBuf,
}

impl Toolchain {
    /// Finds the compiler, then builds `core` unless that is done.
    pub fn prepare(compiler: Compiler, home: &Home, invocation: &Invocation) -> Result<Self> {
        let mut toolchain = Self { compiler, rust: Rust::for_device()?, back_end: None, folder: home.path.clone() };
        match compiler {
            Compiler::Rustc => toolchain.warn_if_untested(home),
            Compiler::RustCuda => toolchain.load_back_end()?,
        }

        let sources = toolchain.rust.needed_sources(&home.path)?;
        let mut cargo = toolchain.rust.cargo();
        cargo.args(invocation.offline.then_some("--offline"));
        SysrootBuilder::new(&toolchain.sysroot(), TRIPLE)
            .sysroot_config(SysrootConfig::NoStd)
            .rustflags(toolchain.core_flags())
            // Panic reports have these paths.
            .rustflag(format!("--remap-path-prefix={}=library", sources.display()))
            .rustc_version(toolchain.rust.version.clone())
            .cargo(cargo)
            .build_from_source(&sources)
            .with_context(|| format!("cannot build `core` for the GPU from {}", sources.display()))?;
        Ok(toolchain)
    }

    fn warn_if_untested(&self, home: &Home) {
        if let Some((problem, remedy)) = self.rust.untested()
            && home.is_first_to_mention(&format!("untested-{}", self.rust.version.semver))
        {
            println!("cargo::warning={problem}; {remedy}");
        }
    }

    fn load_back_end(&mut self) -> Result<()> {
        let back_end = compiler::find_back_end(&env::var_os(compiler::SEARCH_VARIABLE).unwrap_or_default())?;
        self.back_end = Some(back_end.clone());
        self.folder.push("rust-cuda");
        if let Err(error) = output(self.rust.rustc().args(self.core_flags()).args(["--print=cfg", "--target", TRIPLE]))
        {
            bail!("{} does not load: {error:#}\n{}", back_end.display(), compiler::REMEDY);
        }
        Ok(())
    }

    /// The flags of a device crate for this compute capability.
    pub fn flags(&self, sm: u32) -> Vec<String> {
        let mut flags = self.common_flags(sm);
        flags.extend(OPTIMISED.map(String::from));
        if self.compiler == Compiler::Rustc {
            flags.extend(RUSTC_FLAGS.map(String::from));
        }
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

    /// The archive of the sysroot's `compiler_builtins`.
    pub fn builtins(&self) -> Result<Vec<u8>> {
        let files = self.sysroot().join("lib/rustlib").join(TRIPLE).join("lib").read_dir()?;
        let is_it = |name: &str| name.starts_with("libcompiler_builtins-") && name.ends_with(".rlib");
        let found = files.flatten().find(|file| is_it(&file.file_name().to_string_lossy()));
        Ok(fs::read(found.context("the GPU's sysroot has no `compiler_builtins`")?.path())?)
    }

    fn sysroot(&self) -> PathBuf {
        self.folder.join("sysroot")
    }
}
