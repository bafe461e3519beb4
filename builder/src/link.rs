//! The second step from source to PTX: rustc links a wrapper crate round the library, into one whole program.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::compiler::Compiler;
use crate::library::Library;
use crate::rust::TRIPLE;
use crate::toolchain::Toolchain;
use crate::{in_parallel, lines, llvm};

const PANIC_HANDLER: &str =
    "#[panic_handler]\nfn panic(info: &core::panic::PanicInfo) -> ! { dwell_gpu::__private::panic(info) }\n";

pub struct Linker<'a> {
    pub toolchain: &'a Toolchain,
    /// The package's own folder for these steps.
    pub folder: PathBuf,
    pub panic_handler: bool,
}

impl Linker<'_> {
    /// The PTX for each of these compute capabilities. The library must have been built for the first, and Rust-CUDA
    /// takes only that one.
    ///
    /// cargo runs a build script once for each profile, and again for clippy and for an editor. They share the result.
    pub fn ptx(&self, library: &Library, targets: &[u32]) -> Result<Vec<String>> {
        let wrapper = self.file(targets[0], "rs");
        let source =
            format!("#![no_std]\nextern crate service;\n{}", if self.panic_handler { PANIC_HANDLER } else { "" });
        let mut rustc = self.rustc(library, &wrapper, targets[0]);

        let changed = [library.archive()?].into_iter().chain(&self.toolchain.back_end);
        let changed: Vec<_> = changed.map(|path| fs::metadata(path)?.modified()).collect::<Result<_, _>>()?;
        let inputs = format!("{:?}\n{source}{changed:?}", Vec::from_iter(rustc.get_args()));
        let stamp = self.file(targets[0], "stamp");
        let results = Vec::from_iter(targets.iter().map(|&sm| self.file(sm, "s")));
        if !(results.iter().all(|file| file.exists()) && fs::read_to_string(&stamp).is_ok_and(|last| last == inputs)) {
            // Rust-CUDA does not report a failure to write the file, so an old one must not stay.
            results.iter().chain([&stamp]).for_each(|file| drop(fs::remove_file(file)));
            self.write(&wrapper, &source)?;
            run(&mut rustc)?;
            if self.toolchain.compiler == Compiler::Rustc {
                self.generate(library, targets)?;
            }
            self.write(&stamp, &inputs)?;
        }
        let read = |file: &PathBuf| fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()));
        results.iter().map(read).collect()
    }

    /// The command that writes the program: as LLVM's bitcode, or under Rust-CUDA as PTX.
    fn rustc(&self, library: &Library, wrapper: &Path, sm: u32) -> Command {
        let mut rustc = self.toolchain.rust.rustc();
        rustc.arg(wrapper).args(self.toolchain.flags(sm)).args(["--target", TRIPLE]);
        rustc.args(["--edition=2024", "--cap-lints=allow"]);
        rustc.arg(format!("--remap-path-prefix={}=", self.folder.display()));
        library.offer_to(&mut rustc);
        match self.toolchain.compiler {
            Compiler::Rustc => {
                // Fat LTO of a static library needs no linker.
                rustc.args(["--crate-type=staticlib", "-Clto=fat"]);
                // Without the archive, which nobody reads, rustc drops the symbols that dependencies export.
                rustc.args(["--emit=llvm-bc,link", "--out-dir"]).arg(&self.folder)
            }
            Compiler::RustCuda => rustc.args(["--crate-type=cdylib", "-o"]).arg(self.file(sm, "s")),
        };
        rustc
    }

    /// Compiles the bitcode for all targets, side by side.
    fn generate(&self, library: &Library, targets: &[u32]) -> Result<()> {
        llvm::open(&self.toolchain.rust.llvm()?)?;
        let program = fs::read(self.file(targets[0], "bc")).context("rustc wrote no bitcode")?;
        let prepared = llvm::prepare(&program, &self.toolchain.builtins()?, targets[0])?;
        fs::write(self.program(), lines::program(&library.name, &prepared)).context("cannot keep the program")?;
        let generate = |&sm: &u32| self.write(&self.file(sm, "s"), &llvm::generate(&prepared, sm, &library.name)?);
        in_parallel(targets, generate).map(drop)
    }

    /// Where it keeps the program that [`lines`] reads. Rust-CUDA makes none.
    pub fn program(&self) -> PathBuf {
        self.folder.join("program")
    }

    fn file(&self, sm: u32, extension: &str) -> PathBuf {
        self.folder.join(format!("sm_{sm}.{extension}"))
    }

    fn write(&self, file: &Path, text: &str) -> Result<()> {
        (fs::create_dir_all(&self.folder).and_then(|()| fs::write(file, text)))
            .with_context(|| format!("cannot write {}", file.display()))
    }
}

/// Runs rustc on the wrapper. Its errors are about a file that the user has never seen, so the usual ones get a hint.
fn run(rustc: &mut Command) -> Result<()> {
    let output = rustc.output().context("cannot run rustc")?;
    let errors = String::from_utf8_lossy(&output.stderr);
    // rustc's own advice is to add an allocator, which a service cannot use.
    if errors.contains("no global memory allocator") {
        bail!(
            "a service may not allocate, and its crate or a dependency has `extern crate alloc`. Mark that line, and \
             the code that needs it, `#[cfg(not(target_os = \"cuda\"))]`, or turn off the dependency's `alloc` feature"
        );
    }
    eprint!("{errors}");
    if output.status.success() {
        Ok(())
    } else if errors.contains("duplicate lang item `panic_impl`") {
        bail!(
            "another crate has a panic handler, as `cuda_std` does. Turn dwell's off in build.rs, with \
             `Builder::new().panic_handler(false).build()`"
        )
    } else if errors.contains("`#[panic_handler]` function required") {
        bail!("no crate has a panic handler. Remove `.panic_handler(false)` from build.rs")
    } else {
        bail!("rustc cannot link it")
    }
}
