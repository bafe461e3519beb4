//! Compiles a service crate to PTX and embeds it. This is the whole of its `build.rs`:
//!
//! ```no_run
//! # #![allow(clippy::needless_doctest_main)]
//! fn main() {
//!     dwell_builder::build();
//! }
//! ```
//!
//! It needs stable Rust with the `rust-src` component, and no CUDA toolkit. Its own nested build turns on
//! unstable features, and `DWELL_TOOLCHAIN` can give that build another installed toolchain. Device code is
//! always optimised, in debug builds too. To compile with Rust-CUDA instead, see [`Builder::compiler`] and
//! [`Builder::build_from_ptx`].
#![warn(clippy::missing_errors_doc, clippy::missing_panics_doc)]

mod compiler;
mod errors;
mod home;
mod invocation;
mod library;
mod lines;
mod link;
mod llvm;
mod ptx;
mod rust;
mod symbols;
mod toolchain;
mod workspace;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use dwell_shared::module::ModuleFile;

pub use crate::compiler::Compiler;
use crate::home::Home;
use crate::invocation::Invocation;
use crate::library::Library;
use crate::link::Linker;
use crate::toolchain::Toolchain;
use crate::workspace::{Package, Workspace};

/// What `cargo dwell` uses. It can change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::lines::with_lines;
    pub use crate::rust::{Rust, SOURCE_VARIABLE, TOOLCHAIN_VARIABLE, TRIPLE, output};
}

/// Builds the package's library with the default settings. See [`Builder::build`].
pub fn build() {
    Builder::new().build();
}

/// Settings for [`build`].
#[derive(Clone, Debug)]
pub struct Builder {
    compiler: Option<Compiler>,
    module_file: Option<PathBuf>,
    panic_handler: bool,
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    /// The default settings.
    pub fn new() -> Self {
        Self { compiler: None, module_file: None, panic_handler: true }
    }

    /// Which compiler [`build`](Self::build) uses. Without this, `DWELL_COMPILER` decides, and then the
    /// default. A compiler that is not installed is an error.
    #[must_use]
    pub fn compiler(mut self, compiler: Compiler) -> Self {
        self.compiler = Some(compiler);
        self
    }

    /// Where to write the module file, relative to the package. The default is
    /// `target/dwell/PACKAGE.dwell`.
    #[must_use]
    pub fn module_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.module_file = Some(path.into());
        self
    }

    /// Whether to link dwell's panic handler, which reports a panic to the host. Turn it off only if
    /// a dependency brings its own, as `cuda_std` does.
    #[must_use]
    pub fn panic_handler(mut self, link: bool) -> Self {
        self.panic_handler = link;
        self
    }

    /// Compiles the package's library for the GPU, checks the PTX, writes the module file, and has
    /// `#[service]` embed it. On failure it prints why and ends the build script.
    pub fn build(self) {
        run(|package, out| {
            let compiler = match self.compiler {
                Some(compiler) => compiler,
                None => Compiler::named(&env::var_os(compiler::COMPILER_VARIABLE).unwrap_or_default())?,
            };
            let home = Home::enter(out)?;
            let Compiled { ptx, program, inputs } = self.compile(compiler, &home)?;
            self.embed(package, out, &home, &ptx)?;
            if self.module_file.is_none() && program.exists() {
                fs::copy(program, lines::program_path(&home.module(package))).context("cannot keep the program")?;
            }
            // Last, since cargo prints all of this before the message of a script that fails.
            inputs.iter().for_each(|path| println!("cargo::rerun-if-changed={}", path.display()));
            for name in [compiler::COMPILER_VARIABLE, rust::SOURCE_VARIABLE, rust::TOOLCHAIN_VARIABLE] {
                println!("cargo::rerun-if-env-changed={name}");
            }
            Ok(())
        });
    }

    /// As [`build`](Self::build), with the PTX file that `compile` makes of the package's library by
    /// calling Rust-CUDA's `cuda_builder`. It must tell cargo when to run again, as `cuda_builder` does.
    ///
    /// It is not called when that build runs this script again, or on docs.rs. Of the settings, only
    /// [`module_file`](Self::module_file) applies.
    ///
    /// ```ignore
    /// dwell_builder::Builder::new().build_from_ptx(|| cuda_builder::CudaBuilder::new(".").build());
    /// ```
    pub fn build_from_ptx<E: Display>(self, compile: impl FnOnce() -> Result<PathBuf, E>) {
        run(|package, out| {
            let path = compile().map_err(|error| anyhow!("cannot compile `{package}` for the GPU: {error}"))?;
            let ptx = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
            self.embed(package, out, &Home::enter(out)?, &[ptx])
        });
    }

    fn compile(&self, compiler: Compiler, home: &Home) -> Result<Compiled> {
        let invocation = Invocation::of_parent()?;
        let toolchain = Toolchain::prepare(compiler, home, &invocation)?;
        let package = Package::current()?;
        let workspace = Workspace::prepare(&toolchain.rust, invocation, &package, &toolchain.folder)?;
        let folder = toolchain.folder.join("linked").join(&package.name);
        let linker = Linker { toolchain: &toolchain, folder, panic_handler: self.panic_handler };

        // rustc's library serves every target. Rust-CUDA gives each crate the target as a `cfg`.
        let targets = compiler.targets();
        let mut ptx = Vec::new();
        let mut inputs = BTreeSet::new();
        for group in targets.chunks(if compiler == Compiler::Rustc { targets.len() } else { 1 }) {
            let library = Library::build(&toolchain, &workspace, &package, group[0])?;
            ptx.extend(linker.ptx(&library, group).with_context(|| cannot_run(&package.name))?);
            inputs.extend(library.inputs);
        }
        Ok(Compiled { ptx, program: linker.program(), inputs })
    }

    /// Checks and repairs the PTX, from whichever compiler, and writes the module files.
    fn embed(&self, package: &str, out: &Path, home: &Home, ptx: &[String]) -> Result<()> {
        let mut module = ModuleFile::default();
        let for_hopper = ptx.last().and_then(|newest| ptx::hopper::derive(newest));
        let texts = Vec::from_iter(ptx.iter().chain(&for_hopper));
        for (image, services) in in_parallel(&texts, |text| ptx::finish(text)).with_context(|| cannot_run(package))? {
            module.images.retain(|other| other.sm != image.sm);
            module.images.push(image);
            module.services = services;
        }
        ensure!(!module.services.is_empty(), "the library of `{package}` has no `#[dwell_gpu::service]`");

        // Each service embeds a file of its own, so starting one compiles no other.
        let embedded = out.join("services");
        let _ = fs::remove_dir_all(&embedded);
        for mut own in module.split() {
            ptx::hopper::drop_if_unused(&mut own);
            write(&embedded.join(format!("{}.dwell", own.services[0].entry)), &own)?;
        }
        let _ = fs::remove_file(lines::program_path(&home.module(package)));
        write(&self.module_file.clone().unwrap_or_else(|| home.module(package)), &module)?;
        println!("cargo::rustc-env=DWELL_MODULES={}", embedded.display());
        Ok(())
    }
}

/// What a compiler has made of a library.
struct Compiled {
    /// The PTX for each of its targets.
    ptx: Vec<String>,
    /// The file for [`lines`], which only rustc writes.
    program: PathBuf,
    /// The files that it was made from.
    inputs: BTreeSet<PathBuf>,
}

/// With this set, nothing is compiled for the GPU. It is for clippy, under which cargo runs every build script a second time.
const HOST_ONLY_VARIABLE: &str = "DWELL_HOST_ONLY";

/// Runs a build with the package's name and its output folder, where one is needed.
fn run(build: impl FnOnce(&str, &Path) -> Result<()>) {
    // The nested build runs this script again, and docs.rs has no sources for `core`.
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "cuda") || env::var_os("DOCS_RS").is_some() {
        return println!("cargo::rerun-if-changed=build.rs");
    }
    if env::var_os(HOST_ONLY_VARIABLE).is_some() {
        return println!("cargo::rerun-if-env-changed={HOST_ONLY_VARIABLE}");
    }
    let try_build = || build(&variable("CARGO_PKG_NAME")?, variable("OUT_DIR")?.as_ref());
    if let Err(error) = try_build() {
        eprintln!("error: {error:#}");
        std::process::exit(1);
    }
}

fn cannot_run(package: &str) -> String {
    format!("`{package}` cannot run on a GPU")
}

/// Does a job for each item, each on a thread of its own.
fn in_parallel<T: Sync, R: Send>(items: &[T], job: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    // LLVM recurses deeply in large functions.
    const STACK_BYTES: usize = 64 << 20;
    let job = &job;
    thread::scope(|scope| {
        let start = |item| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || job(item));
        let threads: Vec<_> = items.iter().map(start).collect::<Result<_, _>>()?;
        threads.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
    })
}

/// Writes a file in one step, since a running program may be loading it.
fn write(path: &Path, module: &ModuleFile) -> Result<()> {
    let partial = path.with_added_extension("partial");
    (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| fs::write(&partial, module.encode()))
        .and_then(|()| fs::rename(&partial, path))
        .with_context(|| format!("cannot write {}", path.display()))
}

fn variable(name: &str) -> Result<String> {
    env::var(name).with_context(|| format!("cargo did not set {name}; call dwell-builder from a build script"))
}
