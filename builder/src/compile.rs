//! The two steps from source to PTX: cargo builds the library, then rustc links it for each target.

use std::collections::BTreeSet;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use dwell_shared::module::Image;
use serde_json::Value;

use crate::compiler::Compiler;
use crate::toolchain::{TRIPLE, Toolchain};
use crate::{nvvm, variable};

/// NVPTX has no debug information, and leaves `memcmp` unresolved without optimisation.
const PROFILE: [&str; 7] = [
    "inherits='release'",
    "opt-level=3",
    "debug=false",
    "debug-assertions=false",
    "overflow-checks=false",
    "panic='abort'",
    "codegen-units=1",
];

/// The package's library, compiled for the GPU.
struct Library {
    service: PathBuf,
    runtime: PathBuf,
    /// The files whose change calls for a new build.
    inputs: BTreeSet<PathBuf>,
}

/// The package's PTX for each target. It tells cargo which files that depends on.
pub fn images(toolchain: &Toolchain, package: &str, panic_handler: bool) -> Result<Vec<Image>> {
    let build = |sm| {
        let built = library(toolchain, package, sm)?;
        built.inputs.iter().for_each(|path| println!("cargo::rerun-if-changed={}", path.display()));
        anyhow::Ok(built)
    };
    let link = |built: &Library, sm| link(toolchain, built, package, sm, panic_handler);
    let [old, new] = toolchain.compiler.targets();
    match toolchain.compiler {
        // Only the wrapper crate knows the target, so one library serves both, side by side.
        Compiler::Rustc => {
            let built = build(old)?;
            let image = |sm| link(&built, sm).map(|ptx| Image { sm, ptx });
            thread::scope(|scope| {
                let newer = scope.spawn(|| image(new));
                Ok(vec![image(old)?, newer.join().unwrap_or_else(|panic| resume_unwind(panic))?])
            })
        }
        // It gives each crate the target as a `cfg`.
        Compiler::RustCuda => [old, new].into_iter().map(|sm| nvvm::image(&link(&build(sm)?, sm)?)).collect(),
    }
}

fn library(toolchain: &Toolchain, package: &str, sm: u32) -> Result<Library> {
    let manifest = PathBuf::from(variable("CARGO_MANIFEST_PATH")?);
    let mut cargo = toolchain.command("CARGO")?;
    cargo.args(["rustc", "--quiet", "--lib", "--crate-type=rlib", "--profile=dwell", "--target", TRIPLE]);
    cargo.args(["--message-format=json", "--no-default-features", "--features"]);
    cargo.arg(env::var("CARGO_CFG_FEATURE").unwrap_or_default());
    cargo.arg("--manifest-path").arg(&manifest).arg("--target-dir").arg(toolchain.folder.join("build"));
    cargo.args(PROFILE.map(|setting| format!("--config=profile.dwell.{setting}")));
    // Rust-CUDA merges the crates itself.
    cargo.arg(format!("--config=profile.dwell.lto={}", toolchain.compiler == Compiler::Rustc));
    cargo.env("CARGO_BUILD_BUILD_DIR", toolchain.folder.join("build"));
    cargo.env("CARGO_ENCODED_RUSTFLAGS", toolchain.flags(sm).join("\x1f"));
    let output = cargo.stderr(Stdio::inherit()).output().context("cannot run cargo")?;

    let (mut service, mut runtime, mut inputs) = (None, None, BTreeSet::new());
    for message in serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().map_while(Result::ok) {
        // The host's build of the same source shows the warnings.
        if let (Some("error"), Some(text)) =
            (message["message"]["level"].as_str(), message["message"]["rendered"].as_str())
        {
            eprint!("{text}");
        }
        let files = message["filenames"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let Some(path) = message["manifest_path"].as_str().map(PathBuf::from) else { continue };
        let mut rlibs = files.filter(|file| file.contains(TRIPLE) && file.ends_with(".rlib")).map(PathBuf::from);
        match rlibs.next() {
            Some(rlib) if path == manifest => service = Some(rlib),
            Some(rlib) if message["target"]["name"] == "dwell_gpu" => runtime = Some(rlib),
            _ => {}
        }
        inputs.insert(path);
    }
    ensure!(
        output.status.success(),
        "`{package}` does not compile for the GPU.\nIts library must be `#![no_std]`, with host-only dependencies \
         under `[target.'cfg(not(target_os = \"cuda\"))'.dependencies]`."
    );
    let service = service.with_context(|| format!("cargo built no library for `{package}`"))?;
    let runtime = runtime.with_context(|| format!("`{package}` does not depend on dwell-gpu"))?;

    let dep_info = service.with_extension("d");
    inputs.extend(prerequisites(&fs::read_to_string(&dep_info).with_context(|| format!("cannot read {dep_info:?}"))?));
    if let Some(root) = manifest.ancestors().find(|folder| folder.join("Cargo.lock").exists()) {
        inputs.extend([root.join("Cargo.lock"), root.join("Cargo.toml")]);
    }
    inputs.retain(|path| !path.starts_with(&toolchain.folder));
    inputs.extend(toolchain.back_end.clone());
    Ok(Library { service, runtime, inputs })
}

/// The paths in a Makefile rule, where a backslash protects a space.
fn prerequisites(rule: &str) -> Vec<PathBuf> {
    let paths = rule.lines().next().and_then(|line| line.split_once(": ")).unwrap_or_default().1;
    paths.replace("\\ ", "\0").split_whitespace().map(|path| path.replace('\0', " ").into()).collect()
}

/// Links a wrapper crate round the library, into one whole PTX file.
///
/// cargo runs a build script once for each profile, and again for clippy and for an editor. They share the result.
fn link(toolchain: &Toolchain, library: &Library, package: &str, sm: u32, panic_handler: bool) -> Result<String> {
    let out = &toolchain.folder.join("linked").join(package);
    let [wrapper, ptx, stamp] = ["rs", "s", "stamp"].map(|extension| out.join(format!("sm_{sm}.{extension}")));
    let mut source = String::from("#![no_std]\nextern crate service;\n");
    let mut rustc = toolchain.command("RUSTC")?;
    rustc.arg(&wrapper).args(toolchain.flags(sm)).args(["--target", TRIPLE, "--crate-name", &format!("sm_{sm}")]);
    rustc.args(["--edition=2024", "-Copt-level=3", "-Ccodegen-units=1"]);
    search(&mut rustc, library, &toolchain.folder);
    match toolchain.compiler {
        Compiler::Rustc => {
            source += &format!("#[unsafe(no_mangle)]\nextern \"C\" fn __dwell_sm() -> u32 {{ {sm} }}\n");
            // Fat LTO of a static library needs no linker.
            rustc.args(["--crate-type=staticlib", "-Clto=fat"]);
            // A function that is not inlined takes the state out of its registers, and forgets what is on chip. A
            // flow's body has two callers, and no attribute reaches it.
            rustc.arg("-Cllvm-args=-inline-threshold=3000");
            // Without the archive, which nobody reads, rustc drops the symbols that dependencies export.
            rustc.args(["--emit=asm,link", "--out-dir"]).arg(out);
        }
        Compiler::RustCuda => {
            rustc.args(["--crate-type=cdylib", "-o"]).arg(&ptx);
        }
    }
    if panic_handler {
        source +=
            "#[panic_handler]\nfn panic(info: &core::panic::PanicInfo) -> ! { dwell_gpu::__private::panic(info) }\n";
    }
    // cargo builds the library again when anything that it uses has changed.
    let changed = [&library.service].into_iter().chain(&toolchain.back_end).map(|path| fs::metadata(path)?.modified());
    let inputs =
        format!("{:?}\n{source}{:?}", Vec::from_iter(rustc.get_args()), changed.collect::<Result<Vec<_>, _>>()?);
    if !(ptx.exists() && fs::read_to_string(&stamp).is_ok_and(|last| last == inputs)) {
        // Rust-CUDA does not report a failure to write the file, so an old one must not stay.
        let _ = [&stamp, &ptx].map(fs::remove_file);
        let write = |path: &Path, text| {
            (fs::create_dir_all(out).and_then(|()| fs::write(path, text)))
                .with_context(|| format!("cannot write {}", path.display()))
        };
        write(&wrapper, source)?;
        ensure!(rustc.status().context("cannot run rustc")?.success(), "rustc could not generate PTX for sm_{sm}");
        write(&stamp, inputs)?;
    }
    fs::read_to_string(&ptx).with_context(|| format!("cannot read {}", ptx.display()))
}

fn search(rustc: &mut Command, library: &Library, home: &Path) {
    for (name, rlib) in [("service", &library.service), ("dwell_gpu", &library.runtime)] {
        rustc.arg(format!("--extern={name}={}", rlib.display()));
    }
    // The second folder has the procedural macros, which were built for the host.
    for folder in [home.join("build").join(TRIPLE), home.join("build")] {
        rustc.arg(format!("-Ldependency={}", folder.join("dwell/deps").display()));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_with_a_space_stays_whole() {
        let paths = super::prerequisites("/my\\ work/a.rlib: /my\\ work/lib.rs /b.rs\n");
        assert_eq!(paths, ["/my work/lib.rs", "/b.rs"].map(std::path::PathBuf::from));
    }
}
