//! The first step from source to PTX: a nested cargo builds the package's library for the GPU.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use cargo_metadata::{Artifact, Message};

use crate::compiler::Compiler;
use crate::errors::Errors;
use crate::rust::TRIPLE;
use crate::toolchain::Toolchain;
use crate::workspace::{Package, Workspace};

/// Panic reports hold paths, which must not be those of this machine.
const PROFILE: [&str; 4] = ["inherits='release'", "debug=false", "panic='abort'", "trim-paths='object'"];

/// The package's library, compiled for the GPU.
#[derive(Default)]
pub struct Library {
    /// Its crate's name.
    pub name: String,
    /// The files of its crate, and of `dwell-gpu`: an archive, and perhaps the metadata apart from it.
    service: Vec<PathBuf>,
    runtime: Vec<PathBuf>,
    /// The folder of `dwell-gpu`'s sources.
    runtime_folder: Option<PathBuf>,
    /// The folders that have all the crates which it depends on.
    folders: BTreeSet<PathBuf>,
    /// The files whose change calls for a new build.
    pub inputs: BTreeSet<PathBuf>,
}

impl Library {
    pub fn build(toolchain: &Toolchain, workspace: &Workspace, package: &Package, sm: u32) -> Result<Self> {
        let build = toolchain.folder.join("build");
        let mut cargo = command(toolchain, workspace, package, sm, &build);
        let output = cargo.stderr(Stdio::inherit()).output().context("cannot run cargo")?;
        let (mut library, mut errors) = Self::read(&output.stdout, package, &build)?;
        if errors.has_failed_constant {
            // rustc cannot name the caller of a function that it has inlined, so this asks again with none inlined.
            let again = cargo.args(["--", "-Zinline-mir=no"]).stderr(Stdio::null()).output();
            let (_, with_callers) = Self::read(&again.context("cannot run cargo")?.stdout, package, &build)?;
            if with_callers.has_failed_constant {
                errors = with_callers;
            }
        }
        let name = &package.name;
        if !errors.text.is_empty() {
            eprint!("{}", errors.text);
            bail!("`{name}` does not compile for the GPU{}", errors.advice());
        }
        ensure!(output.status.success(), "cargo cannot build `{name}` for the GPU");
        ensure!(!library.runtime.is_empty(), "`{name}` does not depend on dwell-gpu");
        workspace.check_lock()?;

        let dep_info = library.archive()?.with_extension("d");
        let rule = fs::read_to_string(&dep_info).with_context(|| format!("cannot read {}", dep_info.display()))?;
        library.inputs.extend(prerequisites(&rule).into_iter().chain(workspace.inputs()));
        library.inputs.retain(|path| !path.starts_with(&toolchain.folder));
        library.inputs.extend(toolchain.back_end.clone());
        Ok(library)
    }

    /// Reads the messages of a cargo that worked in the folder `build`.
    fn read(messages: &[u8], package: &Package, build: &Path) -> Result<(Self, Errors)> {
        let mut library = Self::default();
        let mut errors = Errors::default();
        for message in Message::parse_stream(messages) {
            match message.context("cannot read cargo's messages")? {
                Message::CompilerMessage(said) => errors.add(said.message, library.runtime_folder.as_deref()),
                Message::CompilerArtifact(artifact) => library.note(artifact, package, &build.join(TRIPLE)),
                _ => {}
            }
        }
        Ok((library, errors))
    }

    /// Takes what it needs from one thing that cargo has built. The crates under `for_gpu` are not those of build scripts.
    fn note(&mut self, artifact: Artifact, package: &Package, for_gpu: &Path) {
        let name = &artifact.target.name;
        for file in artifact.filenames.iter().filter(|file| matches!(file.extension(), Some("rlib" | "rmeta" | "so"))) {
            // Procedural macros count too, though they are built for the host.
            self.folders.extend(file.parent().map(PathBuf::from));
            if file.starts_with(for_gpu) && artifact.manifest_path == package.manifest {
                self.service.push(file.into());
                self.name = name.into();
            } else if file.starts_with(for_gpu) && name == "dwell_gpu" {
                self.runtime.push(file.into());
                self.runtime_folder = artifact.manifest_path.parent().map(PathBuf::from);
            }
        }
        self.inputs.insert(artifact.manifest_path.into());
    }

    /// Its `rlib`, which cargo writes again when anything that it uses has changed.
    pub fn archive(&self) -> Result<&PathBuf> {
        let archive = self.service.iter().find(|file| file.extension() == Some("rlib".as_ref()));
        archive.context("cargo built no library of the package")
    }

    /// Lets rustc find it as the crate `service`, beside `dwell_gpu`.
    pub fn offer_to(&self, rustc: &mut Command) {
        for (name, files) in [("service", &self.service), ("dwell_gpu", &self.runtime)] {
            rustc.args(files.iter().map(|file| format!("--extern={name}={}", file.display())));
        }
        rustc.args(self.folders.iter().map(|folder| format!("-Ldependency={}", folder.display())));
    }
}

/// The cargo that builds the package's library in the folder `build`.
fn command(toolchain: &Toolchain, workspace: &Workspace, package: &Package, sm: u32, build: &Path) -> Command {
    let mut cargo = toolchain.rust.cargo();
    cargo.args(["rustc", "--quiet", "--lib", "--crate-type=rlib", "--profile=dwell", "--target", TRIPLE]);
    workspace.select(&mut cargo, package);
    cargo.args(["--message-format=json", "-Ztrim-paths", "--target-dir"]).arg(build);
    cargo.arg("--config").arg(format!("build.build-dir={}", toml::Value::from(build.display().to_string())));
    cargo.args(PROFILE.map(|setting| format!("--config=profile.dwell.{setting}")));
    // Rust-CUDA merges the crates itself.
    cargo.arg(format!("--config=profile.dwell.lto={}", toolchain.compiler == Compiler::Rustc));
    cargo.env("CARGO_ENCODED_RUSTFLAGS", toolchain.flags(sm).join("\x1f"));
    cargo
}

/// The paths in a Makefile rule, where a backslash protects a space.
fn prerequisites(rule: &str) -> Vec<PathBuf> {
    let paths = rule.lines().next().and_then(|line| line.split_once(": ")).unwrap_or_default().1;
    paths.replace("\\ ", "\0").split_whitespace().map(|path| path.replace('\0', " ").into()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_with_a_space_stays_whole() {
        let paths = super::prerequisites("/my\\ work/a.rlib: /my\\ work/lib.rs /b.rs\n");
        assert_eq!(paths, ["/my work/lib.rs", "/b.rs"].map(std::path::PathBuf::from));
    }
}
