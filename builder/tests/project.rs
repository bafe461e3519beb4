//! Builds a user's project, outside the workspace, and edits it.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

const LIBRARY: &str = "#![no_std]
#![cfg_attr(target_os = \"cuda\", feature(asm_experimental_arch))]
#[derive(dwell_gpu::State)]
pub struct Answer;
#[dwell_gpu::service(lanes = 32)]
impl Answer {
    fn init(_: &mut dwell_gpu::Block) -> Self { Self }
    pub fn get(&mut self) -> u32 { BODY }
}";

const MAIN: &str = "fn main() {
    println!(\"{}\", dwell::Device::best().unwrap().start::<sample::Answer>().unwrap().get().unwrap());
}";

struct Project(TempDir);

impl Project {
    fn new() -> Self {
        let (project, repository) = (Self(TempDir::with_prefix("a project").unwrap()), repository());
        let manifest = format!(
            "[package]\nname = 'sample'\nedition = '2024'\n[workspace]\n[features]\nplus = []\n\
             [dependencies]\ndwell-gpu.path = '{0}/gpu'\nhelper.path = 'helper'\n\
             [target.'cfg(not(target_os = \"cuda\"))'.dependencies]\n\
             dwell = {{ path = '{0}/host', default-features = false }}\n\
             [build-dependencies]\ndwell-builder.path = '{0}/builder'\n\
             [profile.dev]\ndebug = false\n",
            repository.display()
        );
        project.write("Cargo.toml", &manifest);
        project.write("Cargo.lock", &fs::read_to_string(repository.join("Cargo.lock")).unwrap());
        project.write("build.rs", "fn main() { dwell_builder::Builder::new().module_file(\"out.dwell\").build() }");
        project.write("src/main.rs", MAIN);
        project.write("helper/Cargo.toml", "[package]\nname = 'helper'\nedition = '2024'\n");
        project
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn set_handler(&self, body: &str) {
        self.write("src/lib.rs", &LIBRARY.replace("BODY", body));
    }

    /// The program's output, or cargo's errors.
    fn run(&self, arguments: &[&str]) -> Result<String, String> {
        // Sharing the repository's target folder saves building `core` again.
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["run", "--quiet", "--offline"]).args(arguments).current_dir(&self.0);
        cargo.env("CARGO_TARGET_DIR", target).env_remove("CUDA_LIBRARY_PATH").env_remove("DWELL_DEVICE");
        let output = cargo.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    /// Checks that the simulator's code and the GPU's both have the answer.
    #[track_caller]
    fn assert_answers(&self, arguments: &[&str], answer: u32) {
        assert_eq!(self.run(arguments), Ok(format!("{answer}\n")));
        let module = fs::read(self.0.path().join("out.dwell")).unwrap();
        assert!(String::from_utf8_lossy(&module).contains(&answer.to_string()), "the PTX is stale");
    }

    #[track_caller]
    fn assert_refused(&self, body: &str, parts: &[&str]) {
        self.set_handler(body);
        let errors = self.run(&[]).unwrap_err();
        assert!(parts.iter().all(|part| errors.contains(part)), "{errors}");
    }
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// One test, since its steps share a build.
#[test]
fn a_project_builds_without_cust_follows_every_edit_and_explains_its_errors() {
    let project = Project::new();
    project.set_handler("helper::NUMBER + cfg!(feature = \"plus\") as u32");
    for number in [71_000_000, 72_000_000] {
        project.write("helper/src/lib.rs", &format!("#![no_std]\npub const NUMBER: u32 = {number};"));
        project.assert_answers(&[], number);
    }
    project.assert_answers(&["--features=plus"], 72_000_001);
    assert!(!fs::read_to_string(project.0.path().join("Cargo.lock")).unwrap().contains("\"cust\""));

    project.assert_refused("\"text\"", &["error[E0308]: mismatched types", "src/lib.rs:8:", "expected `u32`"]);
    project.assert_refused("extern crate std; 1", &["can't find crate for `std`", "`#![no_std]`"]);
    project.assert_refused("unsafe extern \"C\" { safe fn rand() -> u32; } rand()", &["needs `rand`"]);
    let barrier = "#[cfg(target_os = \"cuda\")] unsafe { core::arch::asm!(\"bar.sync 1;\") }; 1";
    project.assert_refused(barrier, &["aligned barrier `bar.sync`"]);
}
