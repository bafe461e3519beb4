//! The three commands, on files and mocks. `cargo xtask tour` builds the projects that `new` makes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

struct Machine {
    home: TempDir,
    variables: Vec<(&'static str, String)>,
}

impl Machine {
    fn new() -> Self {
        Self { home: TempDir::with_prefix("a \"home\"").unwrap(), variables: Vec::new() }
    }

    fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        let path = self.home.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.home.path().join(path)).unwrap()
    }

    /// Puts a shell script on a PATH that has nothing else.
    fn mock(&mut self, name: &str, script: &str) {
        self.write(&format!("bin/{name}"), format!("#!/bin/sh\nPATH=/usr/bin:/bin\n{script}"));
        self.variables.push(("PATH", self.home.path().join("bin").display().to_string()));
    }

    #[track_caller]
    fn assert_says(&self, arguments: &[&str], succeeds: bool, parts: &[&str]) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cargo-dwell"));
        command.arg("dwell").args(arguments).current_dir(&self.home).env_clear().env("PATH", "/nowhere");
        let output = command.envs(self.variables.clone()).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.success() == succeeds && parts.iter().all(|part| text.contains(part)), "{text}");
    }
}

#[test]
fn a_project_names_dwell_by_path_or_url() {
    let machine = Machine::new();
    for part in ["host", "gpu", "builder"] {
        machine.write(&format!("copy/{part}/Cargo.toml"), "");
    }
    for (dwell, line) in [
        ("copy", r#"/copy/gpu" }"#),
        ("file:///src/dwell", r#"dwell-gpu = { git = "file:///src/dwell" }"#),
        ("git@example.invalid:a/dwell.git", r#"dwell = { git = "ssh://git@example.invalid/a/dwell.git" }"#),
    ] {
        machine.assert_says(&["new", "deep/my app", "--dwell", dwell], true, &["cargo run"]);
        let manifest = machine.read("deep/my app/Cargo.toml");
        assert!(manifest.contains(line) && !manifest.contains("{{") && !manifest.contains("a \"home"), "{manifest}");
        assert!(machine.read("deep/my app/README.md").starts_with("# my app\n"));
        assert!(machine.read("deep/my app/.cargo/config.toml").contains("CUDA_LIBRARY_PATH"));
        fs::remove_dir_all(machine.home.path().join("deep")).unwrap();
    }
}

#[test]
fn new_never_overwrites_and_writes_nothing_for_a_wrong_source() {
    let machine = Machine::new();
    machine.write("taken/Cargo.toml", "mine");
    machine.assert_says(&["new", "taken"], false, &["taken is not empty"]);
    machine.assert_says(&["new", "taken/Cargo.toml"], false, &["cannot make a project in taken/Cargo.toml"]);
    assert_eq!(machine.read("taken/Cargo.toml"), "mine");
    machine.assert_says(&["new", "fresh", "--dwell", "taken"], false, &["not a copy of dwell"]);
    machine.assert_says(&["new", "fresh", "--dwell", "absent"], false, &["cannot find dwell at absent"]);
    assert!(!machine.home.path().join("fresh").exists());
}

/// A compiler whose sysroot is the folder above it.
fn rustc_script(version: &str) -> String {
    format!(
        r#"case "$*" in
            -vV) printf 'rustc {version}\nhost: any\ncommit-hash: unknown\ncommit-date: unknown\nrelease: {version}\n';;
            *sysroot) dirname "$(dirname "$0")";;
            *) echo sm_70;;
        esac"#
    )
}

fn with_rust(version: &str) -> Machine {
    let mut machine = Machine::new();
    machine.mock("rustc", &rustc_script(version));
    machine.mock("ldd", "echo 'libLLVM.so.22 => /lib/libLLVM.so.22 (0x1)'");
    machine
}

#[test]
fn the_doctor_finds_an_old_compiler_and_installs_missing_sources() {
    with_rust("1.89.0").assert_says(&["doctor"], false, &["Rust 1.89.0 is older than 1.95", "fix: rustup update"]);
    let mut machine = with_rust("1.100.0");
    machine.assert_says(&["doctor"], false, &["(rust-src) are missing", "fix: cargo dwell doctor --fix"]);
    machine.assert_says(&["doctor", "--fix"], false, &["cannot install the sources of Rust 1.100.0"]);
    machine.mock("rustup", "core=lib/rustlib/src/rust/library/core; mkdir -p $core; touch $core/Cargo.toml");
    machine.assert_says(&["doctor", "--fix"], true, &["ok       Rust's sources"]);
    machine.variables.push(("DWELL_DEVICE", "gpu".into()));
    machine.assert_says(&["doctor"], false, &["DWELL_DEVICE=gpu names no device"]);
}

#[test]
fn the_doctor_warns_of_an_untested_compiler_and_examines_the_one_chosen_for_device_code() {
    let mut machine = with_rust("1.100.0");
    machine.write("lib/rustlib/src/rust/library/core/Cargo.toml", "");
    machine.assert_says(&["doctor"], true, &["and not with 1.100.0", "set DWELL_TOOLCHAIN=1.95.0"]);

    machine.write("other/bin/rustc", format!("#!/bin/sh\nPATH=/usr/bin:/bin\n{}", rustc_script("1.96.0")));
    machine.mock("rustup", r#"[ "$3" = 1.96.0 ] && echo "$PWD/other/bin/$4""#);
    machine.variables.push(("DWELL_TOOLCHAIN", "1.96.0".into()));
    machine.assert_says(&["doctor"], false, &["Rust 1.96.0 for device code", "(rust-src) are missing"]);
    machine.variables.push(("DWELL_TOOLCHAIN", "absent".into()));
    machine.assert_says(&["doctor"], false, &["DWELL_TOOLCHAIN is `absent`, which is no installed toolchain"]);
}

#[test]
fn the_doctor_and_inspect_look_where_a_build_with_another_folder_or_target_writes() {
    let mut machine = with_rust("1.95.0");
    let metadata = r#"{"version": 1, "packages": [], "workspace_members": [], "workspace_root": ".",
        "target_directory": "target", "build_directory": "elsewhere"}"#;
    machine.mock("cargo", &format!("echo '{metadata}'"));
    machine
        .mock("micromamba", r#"core=$6/lib/rustlib/src/rust/library/core; mkdir -p "$core"; touch "$core/Cargo.toml""#);
    machine.assert_says(&["doctor", "--fix"], true, &["Rust's sources, in elsewhere/dwell/rust-src-1.95.0"]);

    machine.assert_says(&["inspect"], false, &["elsewhere/dwell has no module"]);
    let stored = fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/src/module/format-1.dwell")).unwrap();
    machine.write("elsewhere/x86_64-unknown-linux-gnu/dwell/a.dwell", stored);
    machine.assert_says(&["inspect"], true, &["service Scores"]);
}

#[test]
fn the_doctor_warns_of_old_gpus_watchdogs_and_risky_variables() {
    const DRIVER: &str = r#"#include <string.h>
        int cuInit(int flags) { return 0; }
        int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
        int cuDeviceGetCount(int *count) { *count = 3; return 0; }
        int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
        int cuDeviceGetName(char *name, int len, int device) { strcpy(name, "Mock"); return 0; }
        int cuDeviceGetAttribute(int *value, int which, int device) {
            *value = which == 75 ? 6 + device : which == 17 && device == 1;
            return 0;
        }"#;
    let mut machine = with_rust("1.95.0");
    machine.write("lib/rustlib/src/rust/library/core/Cargo.toml", "");
    machine.write("driver.c", DRIVER);
    let mut compile = Command::new("cc");
    assert!(
        compile
            .args(["-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1"])
            .current_dir(&machine.home)
            .status()
            .unwrap()
            .success()
    );
    machine
        .variables
        .extend([("LD_LIBRARY_PATH", machine.home.path().display().to_string()), ("CUDA_LAUNCH_BLOCKING", "1".into())]);
    let findings = [
        "CUDA 12.4",
        "cuda:0, Mock (sm_60) is too old",
        "cuda:1, Mock (sm_70) has a display's watchdog",
        "ok       cuda:2, Mock (sm_80)",
        "fix: unset CUDA_LAUNCH_BLOCKING",
    ];
    machine.assert_says(&["doctor"], true, &findings);
}

#[test]
fn inspect_shows_a_stored_module_and_names_what_is_wrong_with_others() {
    let mut machine = Machine::new();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/src/module/format-1.dwell");
    let bytes = fs::read(stored).unwrap();
    machine.write("a.dwell", &bytes);
    machine.write("short.dwell", &bytes[..40]);
    machine.write("text.dwell", "hello");
    let facts =
        ["service Scores", "128 lanes, 4608 bytes on chip", "scale(&mut self, by: f32, rows: Slice<u8>) -> [f32;2]"];
    machine.assert_says(&["inspect", "a.dwell"], true, &[&facts[..], &["ptxas is not on the PATH"]].concat());
    machine.assert_says(&["inspect", "a.dwell", "--ptx"], true, &[".version 6.0"]);
    machine.assert_says(&["inspect", "a.dwell", "--ptx", "--sm", "60"], false, &["no PTX for sm_60"]);
    machine.assert_says(&["inspect", "short.dwell"], false, &["short.dwell", "truncated"]);
    machine.assert_says(&["inspect", "text.dwell"], false, &["not a module file"]);
    machine.assert_says(&["inspect"], false, &["name a module file"]);
    machine.mock(
        "ptxas",
        "echo \"'sm_75'\"; [ $1 = --help ] || echo \"Compiling entry function 'dwell_hello_Scores' for 'sm_90'
         8 bytes stack frame, 8 bytes spill stores, 12 bytes spill loads
         ptxas info    : Used 40 registers, used 1 barriers\" >&2",
    );
    machine.assert_says(
        &["inspect", "a.dwell"],
        true,
        &["a budget of 255 registers", "at sm_90: 40 registers, 8 bytes spilled, 8 bytes of stack", "known only for"],
    );
}
