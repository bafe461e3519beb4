//! Compiles a service crate to PTX and embeds it. This is the whole of its `build.rs`:
//!
//! ```no_run
//! # #![allow(clippy::needless_doctest_main)]
//! fn main() {
//!     dwell_builder::build();
//! }
//! ```
//!
//! It needs stable Rust with the `rust-src` component, and no CUDA toolkit. Device code is always
//! optimised, in debug builds too. To compile with Rust-CUDA instead, see [`Builder::compiler`] and
//! [`Builder::build_from_ptx`].

mod compile;
mod compiler;
mod nvvm;
mod ptx;
mod toolchain;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use dwell_shared::module::{Image, ModuleFile};

pub use crate::compiler::Compiler;
use crate::toolchain::{Home, Toolchain};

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
            let toolchain = Toolchain::prepare(compiler, &home)?;
            let images = compile::images(&toolchain, package, self.panic_handler)?;
            for name in [compiler::COMPILER_VARIABLE, toolchain::SOURCE_VARIABLE] {
                println!("cargo::rerun-if-env-changed={name}");
            }
            self.embed(package, out, &home, images)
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
            let image = nvvm::image(&ptx).with_context(|| format!("cannot use {}", path.display()))?;
            self.embed(package, out, &Home::enter(out)?, vec![image])
        });
    }

    /// Checks the PTX, from whichever compiler, and writes the module files.
    fn embed(&self, package: &str, out: &Path, home: &Home, images: Vec<Image>) -> Result<()> {
        let mut module = ModuleFile::default();
        for Image { sm, ptx } in images {
            ptx::check(&ptx).with_context(|| format!("`{package}` cannot run on a GPU"))?;
            let mut image = Image { sm, ptx: ptx::tidy(&ptx) };
            module.services = ptx::manifests(&image)?;
            ptx::bound_launches(&mut image, &module.services)?;
            module.images.push(image);
        }
        ensure!(!module.services.is_empty(), "the library of `{package}` has no `#[dwell_gpu::service]`");

        // Each service embeds a file of its own, so starting one compiles no other.
        let embedded = out.join("services");
        let _ = fs::remove_dir_all(&embedded);
        for service in &module.services {
            write(&embedded.join(format!("{}.dwell", service.entry)), &module.only(service))?;
        }
        write(&self.module_file.clone().unwrap_or_else(|| home.path.join(format!("{package}.dwell"))), &module)?;
        println!("cargo::rustc-env=DWELL_MODULES={}", embedded.display());
        Ok(())
    }
}

/// Runs a build with the package's name and its output folder, where one is needed.
fn run(build: impl FnOnce(&str, &Path) -> Result<()>) {
    // The nested build runs this script again, and docs.rs has no sources for `core`.
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "cuda") || env::var_os("DOCS_RS").is_some() {
        return println!("cargo::rerun-if-changed=build.rs");
    }
    let try_build = || build(&variable("CARGO_PKG_NAME")?, variable("OUT_DIR")?.as_ref());
    if let Err(error) = try_build() {
        eprintln!("error: {error:#}");
        std::process::exit(1);
    }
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
