//! A user's files in a temporary folder, and cargo run on them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

const LIBRARY: &str = "#![no_std]
#![cfg_attr(target_os = \"cuda\", feature(asm_experimental_arch))]
#[derive(dwell_gpu::State)]
pub struct Answer;
#[dwell_gpu::service(lanes = 32)]
impl Answer {
    fn init(_: &mut dwell_gpu::Block) -> Self { Self }
    pub fn get(&mut self, x: u32) -> u32 { BODY }
}";

const MAIN: &str = "fn main() {
    println!(\"{}\", dwell::Device::best().unwrap().start::<sample::Answer>().unwrap().get(0).unwrap());
}";

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::with_prefix("a project").unwrap())
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// The files under one of its folders, at any depth.
    pub fn files(&self, relative: &str) -> BTreeSet<PathBuf> {
        fn walk(path: PathBuf) -> Vec<PathBuf> {
            match path.read_dir() {
                Ok(entries) => entries.flat_map(|entry| walk(entry.unwrap().path())).collect(),
                Err(_) => vec![path],
            }
        }
        walk(self.path(relative)).into_iter().collect()
    }

    /// Writes the package `sample` in `folder`, but for its library. `extra` follows its `[dependencies]`. Its module
    /// file goes to the top of the temporary folder.
    pub fn write_service(&self, folder: &str, extra: &str) {
        let manifest = format!(
            "[package]\nname = 'sample'\nversion = '1.0.0'\nedition = '2024'\n[features]\nplus = []\n\
             [build-dependencies]\ndwell-builder.path = '{0}/builder'\n\
             [dependencies]\ndwell-gpu.path = '{0}/gpu'\n{extra}",
            repository().display()
        );
        self.write(&format!("{folder}/Cargo.toml"), &manifest);
        self.write_build_script(folder, "");
    }

    /// `settings` are calls on the `Builder`.
    pub fn write_build_script(&self, folder: &str, settings: &str) {
        let builder = format!("dwell_builder::Builder::new().module_file({:?})", self.path("out.dwell"));
        self.write(&format!("{folder}/build.rs"), &format!("fn main() {{ {builder}{settings}.build() }}"));
    }

    pub fn set_handler(&self, folder: &str, body: &str) {
        self.write(&format!("{folder}/src/lib.rs"), &LIBRARY.replace("BODY", body));
    }

    /// Makes the package in `app` a workspace, and a program that prints the service's answer.
    pub fn write_program(&self) {
        let manifest = fs::read_to_string(self.path("app/Cargo.toml")).unwrap();
        let manifest = format!(
            "{manifest}\n[target.'cfg(not(target_os = \"cuda\"))'.dependencies]\n\
             dwell = {{ path = '{}/host', default-features = false }}\n\
             [workspace]\n[profile.dev]\ndebug = false\n",
            repository().display()
        );
        self.write("app/Cargo.toml", &manifest);
        self.write("app/Cargo.lock", &fs::read_to_string(repository().join("Cargo.lock")).unwrap());
        self.write("app/src/main.rs", MAIN);
    }

    /// cargo in `app`.
    pub fn cargo(&self, arguments: &[&str]) -> Command {
        // Sharing the repository's target folder saves building `core` again.
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(arguments).current_dir(self.path("app"));
        cargo.env("CARGO_TARGET_DIR", target).env_remove("CUDA_LIBRARY_PATH").env_remove("DWELL_DEVICE");
        cargo
    }

    /// The program's output, or cargo's errors.
    pub fn run(&self, arguments: &[&str]) -> Result<String, String> {
        outcome(self.cargo(&["run", "--quiet", "--offline"]).args(arguments))
    }

    pub fn module(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("out.dwell")).unwrap()).into_owned()
    }

    /// Checks that the simulator's code and the GPU's both have the answer.
    #[track_caller]
    pub fn assert_answers(&self, arguments: &[&str], answer: u32) {
        assert_eq!(self.run(arguments), Ok(format!("{answer}\n")));
        assert!(self.module().contains(&answer.to_string()), "the PTX does not have {answer}");
    }

    /// Checks that the build fails, and says all of `parts`. Gives all that it says.
    #[track_caller]
    pub fn assert_refused(&self, parts: &[&str]) -> String {
        let errors = self.run(&[]).unwrap_err();
        assert!(parts.iter().all(|part| errors.contains(part)), "{errors}");
        errors
    }
}

/// A command's output, or its errors.
pub fn outcome(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}
