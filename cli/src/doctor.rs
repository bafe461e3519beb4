//! `cargo dwell doctor`. A problem stops a build or a start. A warning does not, since there is the simulator.

use std::fmt::Display;
use std::path::Path;

use anyhow::{Result, ensure};
use cargo_dwell::{assembler, project, sources};
use dwell_builder::__private::{Rust, SOURCE_VARIABLE, TOOLCHAIN_VARIABLE, TRIPLE, output};
use xshell::Shell;

use crate::driver::{Driver, Gpu};

/// A variable, whether a value of it is risky, and why.
type Risk = (&'static str, fn(&str) -> bool, &'static str);

const RISKS: [Risk; 7] = [
    (
        "CUDA_LAUNCH_BLOCKING",
        |value| value == "1",
        "no lease can be queued, so services take turns and hand-offs are slow",
    ),
    ("CUDA_VISIBLE_DEVICES", |value| value.is_empty() || value.starts_with('-'), "it hides every GPU"),
    (
        "CUDA_DEVICE_MAX_CONNECTIONS",
        |value| value.parse().is_ok_and(|queues: u32| queues < 8),
        "services share hardware queues, and stall each other",
    ),
    ("CUDA_CACHE_DISABLE", |value| value == "1", "every start compiles its PTX again"),
    ("CUDA_FORCE_PTX_JIT", |value| value == "1", "the driver may ignore the machine code that dwell loads"),
    ("CUDA_DISABLE_PTX_JIT", |value| value == "1", "the driver may refuse to compile a service"),
    (
        "DWELL_DEVICE",
        |value| value == "sim" || value.starts_with("strict"),
        "programs use the simulator even beside a GPU",
    ),
];

#[derive(Default)]
struct Findings {
    problems: usize,
}

impl Findings {
    fn fine(&self, what: impl Display) {
        println!("ok       {what}");
    }

    fn warning(&self, what: impl Display, fix: impl Display) {
        println!("warning  {what}\n         fix: {fix}");
    }

    fn problem(&mut self, what: impl Display, fix: impl Display) {
        println!("problem  {what}\n         fix: {fix}");
        self.problems += 1;
    }

    /// The compiler of device code, if it is new enough to examine further.
    fn compiler(&mut self) -> Option<Rust> {
        const OLDEST: &str = env!("CARGO_PKG_RUST_VERSION");
        let rust = match Rust::for_device() {
            Ok(rust) => rust,
            Err(error) => {
                let fix = format!("install Rust from https://rustup.rs, or correct or unset {TOOLCHAIN_VARIABLE}");
                self.problem(format!("{error:#}"), fix);
                return None;
            }
        };
        let version = rust.release();
        let numbers =
            |version: &str| Vec::from_iter(version.split('.').take(2).map(|number| number.parse::<u32>().ok()));
        if numbers(&version) < numbers(OLDEST) {
            self.problem(format!("Rust {version} is older than {OLDEST}"), "rustup update stable");
            return None;
        }
        if let Some((what, fix)) = rust.untested() {
            self.warning(what, fix);
        }
        let targets = output(rust.rustc().args(["--print", "target-cpus", "--target", TRIPLE]));
        let fix = "use a toolchain from rustup or conda-forge";
        match rust.llvm() {
            _ if !targets.is_ok_and(|targets| targets.contains("sm_70")) => {
                self.problem(format!("this Rust {version} has no NVPTX back end"), fix)
            }
            Ok(llvm) => {
                self.fine(format!("Rust {version} for device code, with the NVPTX back end of {}", llvm.display()))
            }
            Err(error) => self.problem(format!("{error:#}"), fix),
        }
        Some(rust)
    }

    fn toolchain(&mut self, sh: &Shell, fix: bool) {
        let Some(rust) = self.compiler() else { return };
        let home = project::home(sh).ok();
        let found =
            if fix { sources::install(sh, &rust, home.as_deref()).map(Some) } else { rust.sources(home.as_deref()) };
        match found {
            Ok(Some(library)) => self.fine(format!("Rust's sources, in {}", library.display())),
            Ok(None) => self.problem("Rust's sources (rust-src) are missing", "cargo dwell doctor --fix"),
            Err(error) => self.problem(
                format!("{error:#}"),
                format!("unset or correct {SOURCE_VARIABLE}, or run `rustup {}`", rust.rustup_arguments().join(" ")),
            ),
        }
        if home.is_some() {
            self.linking(sh);
        }
        match assembler::oldest_target(sh) {
            Some(_) => self.fine("ptxas, for `cargo dwell inspect`"),
            None => self.warning("`cargo dwell inspect` cannot show registers", assembler::MISSING),
        }
    }

    /// cust's build script needs a folder to link from.
    fn linking(&mut self, sh: &Shell) {
        const VARIABLE: &str = "CUDA_LIBRARY_PATH";
        let has = |folder: &Path, file, text| sh.read_file(folder.join(file)).is_ok_and(|all| all.contains(text));
        let is_above = |file, text| sh.current_dir().ancestors().any(|folder| has(folder, file, text));
        let is_set = sh.var_os(VARIABLE).is_some() || is_above(".cargo/config.toml", VARIABLE);
        let has_toolkit = ["/usr/local/cuda/lib64", "/opt/cuda/lib64"].iter().any(|folder| sh.path_exists(folder));
        if is_above("Cargo.lock", "name = \"cust\"") && !is_set && !has_toolkit {
            self.problem(
                format!("the project needs the CUDA toolkit or {VARIABLE}"),
                "copy dwell's `template/.cargo` folder into it",
            );
        }
    }

    fn driver(&self) {
        const SIMULATED: &str = "so services run on the simulator";
        let Some(driver) = Driver::open() else {
            return self.warning(
                format!("there is no NVIDIA driver, {SIMULATED}"),
                "install the driver; in a container, pass the GPU in",
            );
        };
        match driver.version() {
            Ok((major @ 11.., minor)) => self.fine(format!("a driver for CUDA {major}.{minor}")),
            Ok((major, minor)) => self
                .warning(format!("the driver is for CUDA {major}.{minor}, and dwell needs 11 or newer"), "update it"),
            Err(error) => self.warning(error, "install the driver again"),
        }
        match driver
            .gpus()
            .and_then(|gpus| if gpus.is_empty() { Err(anyhow::anyhow!("it counts none")) } else { Ok(gpus) })
        {
            Ok(gpus) => gpus.iter().enumerate().for_each(|(ordinal, gpu)| self.gpu(ordinal, gpu)),
            Err(error) => {
                self.warning(format!("the driver shows no GPU ({error}), {SIMULATED}"), "see what `nvidia-smi` says")
            }
        }
    }

    fn gpu(&self, ordinal: usize, Gpu { name, sm, has_watchdog, is_prohibited }: &Gpu) {
        let gpu = format!("cuda:{ordinal}, {name} (sm_{sm})");
        if *sm < 70 {
            self.warning(format!("{gpu} is too old"), "use a GPU of sm_70 or newer");
        } else if *is_prohibited {
            self.warning(
                format!("{gpu} is closed to compute work"),
                "have its owner run `nvidia-smi --compute-mode=DEFAULT`",
            );
        } else if *has_watchdog {
            let what = format!("{gpu} has a display's watchdog, which kills a kernel that runs for seconds");
            self.warning(
                what,
                "keep handlers short and do not use `Residency::Exclusive`, or use a GPU with no display",
            );
        } else {
            self.fine(format!("{gpu}, with no watchdog"));
        }
    }

    fn environment(&mut self, sh: &Shell) {
        let risky = RISKS
            .iter()
            .filter_map(|&(name, is_risky, why)| Some((name, sh.var(name).ok().filter(|value| is_risky(value))?, why)));
        let warnings = risky
            .map(|(name, value, why)| self.warning(format!("{name}={value}: {why}"), format!("unset {name}")))
            .count();
        let device = sh.var("DWELL_DEVICE").unwrap_or_default();
        let (kind, number) = device.split_once(':').unwrap_or((&device, "0"));
        if !(matches!(&*device, "" | "sim") || matches!(kind, "cuda" | "strict") && number.parse::<u64>().is_ok()) {
            self.problem(
                format!("DWELL_DEVICE={device} names no device"),
                "unset it, or use `sim`, `strict:SEED` or `cuda:N`",
            );
        } else if warnings == 0 {
            self.fine("no risky environment variable is set");
        }
    }
}

pub fn examine(sh: &Shell, fix: bool) -> Result<()> {
    let mut findings = Findings::default();
    if !cfg!(target_os = "linux") {
        findings.problem("dwell needs Linux", "use a Linux machine or container");
    }
    findings.toolchain(sh, fix);
    findings.driver();
    findings.environment(sh);
    ensure!(findings.problems == 0, "{} of the checks found a problem", findings.problems);
    Ok(())
}
