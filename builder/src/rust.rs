//! The installed Rust that compiles device code. `cargo dwell doctor` examines it through this module too.
#![allow(missing_docs, reason = "it is no public interface")]
#![expect(clippy::missing_errors_doc, reason = "only `cargo dwell` uses these, and each error says what is wrong")]

use std::env;
use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use rustc_version::{Channel, VersionMeta};

pub const TRIPLE: &str = "nvptx64-nvidia-cuda";
/// Names the toolchain for device code, where that is not the build's own: a name that rustup knows, or the path of a
/// folder that has `bin/rustc` and `bin/cargo`.
pub const TOOLCHAIN_VARIABLE: &str = "DWELL_TOOLCHAIN";
/// Names the `library` folder of Rust's sources, where they are not in the toolchain.
pub const SOURCE_VARIABLE: &str = "DWELL_RUST_SRC";
const SOURCES_IN_PREFIX: &str = "lib/rustlib/src/rust/library";

/// The minor versions of stable Rust that the builder is known to work with.
const TESTED: RangeInclusive<u64> = 95..=99;
/// The version that `rust-toolchain.toml` pins.
const PINNED: &str = "1.95.0";

pub struct Rust {
    rustc: PathBuf,
    cargo: PathBuf,
    /// The value of [`TOOLCHAIN_VARIABLE`], if rustup knows the toolchain by it.
    rustup_name: Option<String>,
    sysroot: PathBuf,
    pub version: VersionMeta,
}

impl Rust {
    /// The toolchain that [`TOOLCHAIN_VARIABLE`] names, or else that of the running build or shell.
    pub fn for_device() -> Result<Self> {
        let chosen = env::var(TOOLCHAIN_VARIABLE).ok().filter(|name| !name.is_empty());
        let Some(chosen) = chosen else {
            let tool = |variable, name: &str| env::var_os(variable).unwrap_or(name.into()).into();
            return Self::new(tool("RUSTC", "rustc"), tool("CARGO", "cargo"), None);
        };
        let found = if chosen.contains('/') {
            let bin = Path::new(&chosen).join("bin");
            Self::new(bin.join("rustc"), bin.join("cargo"), None)
        } else {
            let which = |tool| output(Command::new("rustup").args(["which", "--toolchain", &chosen, tool]));
            which("rustc").and_then(|rustc| Self::new(rustc.into(), which("cargo")?.into(), Some(chosen.clone())))
        };
        found.with_context(|| format!("{TOOLCHAIN_VARIABLE} is `{chosen}`, which is no installed toolchain"))
    }

    fn new(rustc: PathBuf, cargo: PathBuf, rustup_name: Option<String>) -> Result<Self> {
        let sysroot = output(Command::new(&rustc).args(["--print", "sysroot"]))?.into();
        let version = VersionMeta::for_command(Command::new(&rustc))?;
        Ok(Self { rustc, cargo, rustup_name, sysroot, version })
    }

    /// Its version without a suffix for the channel, such as 1.95.0.
    pub fn release(&self) -> String {
        let number = &self.version.semver;
        format!("{}.{}.{}", number.major, number.minor, number.patch)
    }

    /// What is wrong with this version and what to do about it, if the builder is not known to work with it.
    pub fn untested(&self) -> Option<(String, String)> {
        let number = &self.version.semver;
        let is_tested = number.major == 1 && TESTED.contains(&number.minor) && self.version.channel == Channel::Stable;
        (!is_tested).then(|| {
            (
                format!(
                    "dwell is tested with stable Rust 1.{} to 1.{}, and not with {number}",
                    TESTED.start(),
                    TESTED.end()
                ),
                format!(
                    "to compile device code with a tested one, run `rustup toolchain install {PINNED} -c rust-src` \
                     and set {TOOLCHAIN_VARIABLE}={PINNED}"
                ),
            )
        })
    }

    pub fn rustc(&self) -> Command {
        self.command(&self.rustc)
    }

    pub fn cargo(&self) -> Command {
        self.command(&self.cargo)
    }

    /// A tool, free of the outer build's settings and with unstable features on.
    fn command(&self, tool: &Path) -> Command {
        let mut command = Command::new(tool);
        let outer = ["CARGO_FEATURE_", "CARGO_CFG_", "CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "CARGO_BUILD_TARGET"];
        for (name, _) in env::vars_os() {
            if outer.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        // An empty wrapper also overrides one in a configuration file.
        command.env("RUSTC_WRAPPER", "").env("RUSTC_WORKSPACE_WRAPPER", "").env("RUSTC_BOOTSTRAP", "1");
        command.env("RUSTC", &self.rustc).env("CARGO", &self.cargo).env_remove("DWELL_MODULES");
        command
    }

    /// The LLVM library that this rustc loads.
    pub fn llvm(&self) -> Result<PathBuf> {
        // The one in the sysroot, since `rustc` itself may be rustup's proxy.
        let libraries = output(Command::new("ldd").arg(self.sysroot.join("bin/rustc")))?;
        let line = libraries.lines().find(|line| line.trim_start().starts_with("libLLVM"));
        let path = line.and_then(|line| Some(line.split_once(" => ")?.1.rsplit_once(" (")?.0));
        path.map(PathBuf::from).with_context(|| {
            format!(
                "this rustc has LLVM built in, and dwell needs it as a library. Run \
                 `rustup toolchain install {PINNED} -c rust-src` and set {TOOLCHAIN_VARIABLE}={PINNED}"
            )
        })
    }

    /// The arguments with which rustup installs this toolchain's sources.
    pub fn rustup_arguments(&self) -> Vec<&str> {
        let toolchain = self.rustup_name.iter().flat_map(|name| ["--toolchain", name]);
        ["component", "add", "rust-src"].into_iter().chain(toolchain).collect()
    }

    /// Where conda installs this toolchain's sources, inside a project's `target/dwell`.
    pub fn conda_prefix(&self, home: &Path) -> PathBuf {
        home.join(format!("rust-src-{}", self.release()))
    }

    /// The `library` folder of its sources, if they are installed. `home` is a project's `target/dwell`.
    pub fn sources(&self, home: Option<&Path>) -> Result<Option<PathBuf>> {
        let prefixes = [Some(self.sysroot.clone()), home.map(|home| self.conda_prefix(home))];
        find_sources(env::var_os(SOURCE_VARIABLE), prefixes.into_iter().flatten())
    }

    /// As [`sources`](Self::sources), with an error that says how to install them.
    pub fn needed_sources(&self, home: &Path) -> Result<PathBuf> {
        self.sources(Some(home))?.with_context(|| self.how_to_install_sources(home))
    }

    fn how_to_install_sources(&self, home: &Path) -> String {
        format!(
            "building for the GPU needs the sources of Rust {0}. Install them with\n\n    rustup {1}\n\n\
             or, where rustup cannot download,\n\n    \
             micromamba create -y --no-deps -p {2} -c conda-forge rust-src={0}\n",
            self.release(),
            self.rustup_arguments().join(" "),
            self.conda_prefix(home).display()
        )
    }
}

fn find_sources(chosen: Option<OsString>, prefixes: impl Iterator<Item = PathBuf>) -> Result<Option<PathBuf>> {
    let has_core = |library: &PathBuf| library.join("core/Cargo.toml").exists();
    match chosen.map(PathBuf::from) {
        Some(library) if has_core(&library) => Ok(Some(library)),
        Some(library) => bail!("{SOURCE_VARIABLE} names {}, which has no `core` crate", library.display()),
        None => Ok(prefixes.map(|prefix| prefix.join(SOURCES_IN_PREFIX)).find(has_core)),
    }
}

/// What a command prints. If it fails, the error has its messages.
pub fn output(command: &mut Command) -> Result<String> {
    let program = Path::new(command.get_program()).display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// The Rust path that a symbol of IR or PTX stands for, or the symbol itself.
pub fn demangle(symbol: &str) -> String {
    // PTX has no dots in its names, and LLVM writes this instead.
    let symbol = symbol.replace("_$_", ".");
    format!("{:#}", rustc_demangle::demangle(&symbol))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn missing_sources_give_a_command_whose_result_is_then_found() {
        let home = tempfile::tempdir().unwrap();
        let rust = Rust::for_device().unwrap();
        let find = || find_sources(None, [rust.conda_prefix(home.path())].into_iter()).unwrap();
        assert_eq!(find(), None);

        let message = rust.how_to_install_sources(home.path());
        assert!(message.contains("rustup component add rust-src"), "{message}");
        let prefix = message.split(" -p ").nth(1).unwrap().split(" -c ").next().unwrap();
        let library = Path::new(prefix).join(SOURCES_IN_PREFIX);
        fs::create_dir_all(library.join("core")).unwrap();
        fs::write(library.join("core/Cargo.toml"), "").unwrap();
        assert_eq!(find(), Some(library));
    }

    #[test]
    fn only_stable_versions_in_the_range_are_tested() {
        let is_tested = |release: &str| {
            let report =
                format!("rustc {release}\nhost: any\ncommit-hash: unknown\ncommit-date: unknown\nrelease: {release}");
            let version = rustc_version::version_meta_for(&report).unwrap();
            Rust { version, ..Rust::for_device().unwrap() }.untested().is_none()
        };
        assert_eq!([PINNED, "1.99.1"].map(is_tested), [true; 2]);
        assert_eq!(["1.94.0", "1.100.0", "1.97.0-nightly", "2.95.0"].map(is_tested), [false; 4]);
    }

    #[test]
    fn the_repository_and_the_template_pin_the_version_that_messages_recommend() {
        for folder in ["..", "../template"] {
            let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).join("rust-toolchain.toml");
            let pin: toml::Table = fs::read_to_string(file).unwrap().parse().unwrap();
            assert_eq!(pin["toolchain"]["channel"].as_str(), Some(PINNED));
            assert!(pin["toolchain"]["components"].as_array().unwrap().contains(&"rust-src".into()));
        }
    }
}
