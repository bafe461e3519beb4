//! Choosing Rust-CUDA, and handing in its PTX, on a machine that does not have it.
//!
//! The builder reads cargo's variables and ends the process on failure, so each case runs this program again
//! as a build script.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use dwell_builder::{Builder, Compiler};
use dwell_shared::module::ModuleFile;
use tempfile::TempDir;

const ROLE: &str = "DWELL_TEST_BUILD_SCRIPT";

const MANIFEST: &str =
    "service Answer\nentry dwell_sample_Answer\nwire 1\nlanes 32\non-chip 800\nsaved 0\nstate 1\nlayout 2\n";

/// A module in the shape that NVVM gives it.
const PTX: &str = ".version 9.0
.target sm_86
.address_size 64
EXTERN
.global .align 1 .b8 manifest_of_dwell_sample_Answer[] = {MANIFEST};
.visible .entry dwell_sample_Answer(
	.param .align 8 .b8 dwell_sample_Answer_param_0[72]
)
{
	BODY
	trap;
}
.visible .func dwell_report_trap()
{
	ret;
}
";

struct Script(TempDir);

impl Script {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// What it tells cargo, or its errors.
    fn run(&self, role: &str, variables: &[(&str, &str)]) -> Result<String, String> {
        let mut script = Command::new(env::current_exe().unwrap());
        script.args(["--exact", "build_script", "--ignored", "--nocapture"]).current_dir(&self.0).env(ROLE, role);
        script.env("OUT_DIR", self.0.path()).env("CARGO_PKG_NAME", "sample").env("RUSTC", "rustc");
        script.env("LD_LIBRARY_PATH", self.0.path()).env_remove("DWELL_COMPILER").envs(variables.iter().copied());
        let output = script.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    #[track_caller]
    fn assert_refused(&self, role: &str, variables: &[(&str, &str)], parts: &[&str]) {
        let errors = self.run(role, variables).unwrap_err();
        assert!(parts.iter().all(|part| errors.contains(part)), "{errors}");
        assert!(!self.module_file().exists());
    }

    fn write_ptx(&self, declaration: &str, body: &str) {
        let bytes = Vec::from_iter(MANIFEST.bytes().map(|byte| byte.to_string())).join(", ");
        let ptx = PTX.replace("EXTERN", declaration).replace("BODY", body).replace("MANIFEST", &bytes);
        fs::write(self.0.path().join("sample.ptx"), ptx).unwrap();
    }

    fn module_file(&self) -> PathBuf {
        self.0.path().join("dwell/sample.dwell")
    }
}

#[test]
#[ignore = "the other tests run it"]
fn build_script() {
    match env::var(ROLE).as_deref() {
        Ok("plain") => dwell_builder::build(),
        Ok("rust-cuda") => Builder::new().compiler(Compiler::RustCuda).build(),
        Ok("ptx") => Builder::new().build_from_ptx(|| Ok::<_, String>("sample.ptx".into())),
        Ok("failing") => Builder::new().build_from_ptx(|| Err("Build failed")),
        _ => {}
    }
}

#[test]
fn asking_for_an_absent_compiler_says_what_to_install() {
    let script = Script::new();
    let parts = ["Rust-CUDA was asked for", "rustc-dev", "LD_LIBRARY_PATH"];
    script.assert_refused("plain", &[("DWELL_COMPILER", "rust-cuda")], &parts);
    // The build script's own choice wins.
    script.assert_refused("rust-cuda", &[("DWELL_COMPILER", "rustc")], &parts);
    script.assert_refused("plain", &[("DWELL_COMPILER", "nvvm")], &["`nvvm`", "`rustc` or `rust-cuda`"]);
}

#[test]
fn a_back_end_that_does_not_load_is_named() {
    let script = Script::new();
    fs::write(script.0.path().join("librustc_codegen_nvvm.so"), "").unwrap();
    script.assert_refused("rust-cuda", &[], &["librustc_codegen_nvvm.so does not load", "same toolchain"]);
}

#[test]
fn ptx_that_is_handed_in_becomes_a_module_with_its_manifest_and_no_trap() {
    let script = Script::new();
    script.write_ptx("", "barrier.sync 0;");
    assert!(script.run("ptx", &[]).unwrap().contains("cargo::rustc-env=DWELL_MODULES="));
    for file in [script.module_file(), script.0.path().join("services/dwell_sample_Answer.dwell")] {
        let module = ModuleFile::decode(&fs::read(file).unwrap()).unwrap();
        let ([service], [image]) = (&module.services[..], &module.images[..]) else { panic!("{module:?}") };
        assert_eq!((&*service.entry, image.sm), ("dwell_sample_Answer", 86));
        let body = ".maxntid 32,1,1 .minnctapersm 1\n{\nbarrier.sync 0;\ncall dwell_report_trap;\nexit;\n}";
        assert!(image.ptx.contains(body), "{}", image.ptx);
    }
}

#[test]
fn ptx_that_is_handed_in_gets_the_same_checks() {
    let script = Script::new();
    script.assert_refused("failing", &[], &["cannot compile `sample`", "Build failed"]);
    script.assert_refused("ptx", &[], &["cannot read sample.ptx"]);
    script.write_ptx("", "bar.sync 0;");
    script.assert_refused("ptx", &[], &["aligned barrier `bar.sync`"]);
    script.write_ptx(".extern .func (.param .b64 func_retval0) malloc\n(\n.param .b64 size\n)\n;", "call malloc;");
    script.assert_refused("ptx", &[], &["needs `malloc`"]);
    fs::write(script.0.path().join("sample.ptx"), PTX.replace("manifest_of_", "")).unwrap();
    script.assert_refused("ptx", &[], &["has no `#[dwell_gpu::service]`"]);
}

#[test]
fn an_aligned_barrier_is_refused_only_where_a_service_reaches_it() {
    const CALL: &str = "call.uni _ZN6sample8exchange17h0123456789abcdefE, ();";
    let plain_kernel = format!(
        ".func _ZN6sample8exchange17h0123456789abcdefE()\n{{\nbar.sync 0;\nret;\n}}\n\
         .visible .entry plain()\n{{\n{CALL}\nret;\n}}"
    );
    let script = Script::new();
    script.write_ptx(&plain_kernel, CALL);
    script.assert_refused("ptx", &[], &["`sample::exchange` has the aligned barrier `bar.sync`"]);

    script.write_ptx(&plain_kernel, "");
    script.run("ptx", &[]).unwrap();
    let module = ModuleFile::decode(&fs::read(script.module_file()).unwrap()).unwrap();
    assert!(module.images[0].ptx.contains(".entry plain"));
}

#[test]
fn the_nested_build_does_not_compile_again() {
    let said = Script::new().run("failing", &[("CARGO_CFG_TARGET_OS", "cuda")]).unwrap();
    assert!(said.contains("cargo::rerun-if-changed=build.rs"), "{said}");
}
