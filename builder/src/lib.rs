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
//! optimised, in debug builds too.

mod compile;
mod ptx;
mod toolchain;

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use dwell_shared::module::{Image, ModuleFile};

use crate::toolchain::Toolchain;

/// The compute capabilities that get PTX of their own. From 80 on there are instructions for warp
/// reductions and asynchronous copies.
const TARGETS: [u32; 2] = [70, 80];

/// Builds the package's library with the default settings. See [`Builder::build`].
pub fn build() {
    Builder::new().build();
}

/// Settings for [`build`].
#[derive(Clone, Debug)]
pub struct Builder {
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
        Self { module_file: None, panic_handler: true }
    }

    /// Where to write the module file, relative to the package. The default is
    /// `target/dwell/PACKAGE.dwell`.
    #[must_use]
    pub fn module_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.module_file = Some(path.into());
        self
    }

    /// Whether to link dwell's panic handler, which reports a panic to the host. Turn it off only if
    /// a dependency brings its own.
    #[must_use]
    pub fn panic_handler(mut self, link: bool) -> Self {
        self.panic_handler = link;
        self
    }

    /// Compiles the package's library for the GPU, checks the PTX, writes the module file, and has
    /// `#[service]` embed it. On failure it prints why and ends the build script.
    pub fn build(self) {
        // The nested build runs this script again, and docs.rs has no sources for `core`.
        if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "cuda") || env::var_os("DOCS_RS").is_some() {
            return println!("cargo::rerun-if-changed=build.rs");
        }
        if let Err(error) = self.try_build() {
            eprintln!("error: {error:#}");
            std::process::exit(1);
        }
    }

    fn try_build(self) -> Result<()> {
        let (package, out) = (variable("CARGO_PKG_NAME")?, PathBuf::from(variable("OUT_DIR")?));
        let toolchain = Toolchain::prepare(&out)?;
        let library = compile::library(&toolchain, &package)?;

        let mut module = ModuleFile::default();
        for sm in TARGETS {
            let ptx = compile::link(&toolchain, &library, &out, sm, self.panic_handler)?;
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
        write(&self.module_file.unwrap_or_else(|| toolchain.home.join(format!("{package}.dwell"))), &module)?;
        println!("cargo::rustc-env=DWELL_MODULES={}", embedded.display());
        println!("cargo::rerun-if-env-changed={}", toolchain::SOURCE_VARIABLE);
        library.inputs.iter().for_each(|path| println!("cargo::rerun-if-changed={}", path.display()));
        Ok(())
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
