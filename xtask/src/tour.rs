//! Does what a new user would, outside the checkout and with nothing of its settings.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::manual::{self, Block};

/// The library crates, and their folders.
const CRATES: [(&str, &str); 5] = [
    ("dwell-shared", "shared"),
    ("dwell-macros", "macros"),
    ("dwell-gpu", "gpu"),
    ("dwell-builder", "builder"),
    ("dwell", "host"),
];

/// What the template's program prints.
const ANSWERS: [&str; 2] = ["Summary { total: 12, distinct: 9 }", "the text has 3000 of `a`"];

struct Tour {
    sh: Shell,
    /// The folder that holds the clone and the projects.
    home: PathBuf,
    clone: PathBuf,
}

pub fn all(checkout: &Shell, target: &Path, sources: &Path) -> Result<()> {
    let home = checkout.create_temp_dir()?;
    let tour = Tour::new(checkout, home.path())?;
    // One target folder, with no optimisation of host code, keeps the builds short.
    tour.sh.set_var("CARGO_TARGET_DIR", target.join("tour"));
    // The stub and the header are those of all the modules there, so none may be left from another run.
    let earlier = checkout.read_dir(target.join("tour/dwell")).unwrap_or_default();
    let mut modules = earlier.iter().filter(|file| file.extension().is_some_and(|extension| extension == "dwell"));
    modules.try_for_each(|module| checkout.remove_path(module))?;
    for setting in ["DEV_OPT_LEVEL", "DEV_DEBUG", "RELEASE_OPT_LEVEL"] {
        tour.sh.set_var(format!("CARGO_PROFILE_{setting}"), "0");
    }
    tour.sh.set_var("DWELL_RUST_SRC", sources);
    // The builder's nested cargo obeys this even on stable Rust. All other checks use the old layout.
    tour.sh.set_var("CARGO_UNSTABLE_BUILD_DIR_NEW_LAYOUT", "true");
    tour.sh.set_var("SETUPTOOLS_RUST_CARGO_PROFILE", "dev");
    tour.tutorial().context("the tutorial cannot be followed")?;
    tour.c_tutorial().context("the tutorial for C cannot be followed")?;
    tour.python_tutorial().context("the tutorial for Python cannot be followed")?;
    tour.readme().context("the README's plain project fails")?;
    tour.against_git().context("the project against a git URL fails")?;
    tour.against_packages().context("the project against the packaged crates fails")
}

impl Tour {
    /// Makes a repository of the working tree.
    fn new(checkout: &Shell, home: &Path) -> Result<Self> {
        // SAFETY: this program has one thread.
        unsafe { std::env::remove_var("CUDA_LIBRARY_PATH") };
        let sh = Shell::new()?;
        let clone = home.join("dwell");
        let files = cmd!(checkout, "git ls-files --cached --others --exclude-standard").read()?;
        for file in files.lines().filter(|file| checkout.path_exists(file)) {
            sh.write_file(clone.join(file), checkout.read_binary_file(file)?)?;
        }
        sh.change_dir(&clone);
        cmd!(sh, "git init --quiet").quiet().run()?;
        cmd!(sh, "git add --all").quiet().run()?;
        cmd!(sh, "git -c user.name=tour -c user.email= -c commit.gpgsign=false commit --quiet --message=tour")
            .quiet()
            .run()?;
        sh.set_var("CARGO_INSTALL_ROOT", home);
        sh.set_var("PATH", format!("{}:{}", home.join("bin").display(), sh.var("PATH")?));
        sh.set_var("DWELL", &clone);
        sh.set_var("CARGO_TERM_QUIET", "true");
        Ok(Self { sh, home: home.into(), clone })
    }

    /// Runs a script, stays in the folder where it ends, and gives all that it printed.
    fn run(&self, script: &str) -> Result<String> {
        println!("{script}");
        let sh = &self.sh;
        let script = format!("exec 2>&1\n{script}\necho; pwd");
        let start = Instant::now();
        let output = cmd!(sh, "bash -euc {script}").ignore_status().output()?;
        println!("    ({} s)", start.elapsed().as_secs());
        let text = String::from_utf8_lossy(&output.stdout).into_owned();
        ensure!(output.status.success(), "a command failed:\n{text}");
        sh.change_dir(text.lines().last().unwrap_or_default());
        Ok(text)
    }

    fn expect<'a>(output: &str, lines: impl IntoIterator<Item = &'a str>) -> Result<()> {
        lines.into_iter().try_for_each(|line| {
            ensure!(output.contains(line), "{line:?} should be in:\n{output}");
            Ok(())
        })
    }

    /// Runs the scripts of a page's first sections, writes and edits the files that it names, and checks the outputs that it shows.
    fn follow(&self, page: &str, sections: usize) -> Result<()> {
        let page = self.sh.read_file(self.clone.join(page))?;
        let end = page.match_indices("\n## ").nth(sections).map_or(page.len(), |(place, _)| place);
        let mut output = String::new();
        for Block { language, code, file } in manual::blocks(&page[..end]) {
            match (language, file) {
                ("sh", _) => output = self.run(code)?,
                ("diff", _) => self.edit(file.context("a diff names no file")?, code)?,
                (_, Some(file)) => self.sh.write_file(file, code)?,
                _ => Self::expect(&output, code.lines())?,
            }
        }
        Ok(())
    }

    fn tutorial(&self) -> Result<()> {
        self.follow("docs/tutorial.md", usize::MAX)?;
        self.run("cargo fmt --check\ncargo clippy --all-targets -- -D warnings\ncargo test --benches\ncargo run --example tickets")?;
        Self::expect(&self.run("cargo run --example sharing")?, ["after a restart: Summary { total: 5, distinct: 4 }"])
    }

    /// It goes on in the first tutorial's project, and names files in that project's own target folder.
    fn c_tutorial(&self) -> Result<()> {
        self.run("ln -s \"$CARGO_TARGET_DIR\" target")?;
        self.follow("docs/c.md", 1)
    }

    /// It ends by writing the stub again, which must then be the template's.
    fn python_tutorial(&self) -> Result<()> {
        self.sh.change_dir(&self.clone);
        self.follow("docs/python.md", 1)?;
        self.run("diff python/tally/__init__.pyi \"$DWELL/template-python/python/my_package/__init__.pyi\"")?;
        self.run("cargo fmt --check\n.venv/bin/pip install pytest\n.venv/bin/pytest python/tests").map(drop)
    }

    fn edit(&self, file: &str, diff: &str) -> Result<()> {
        let side = |other| {
            diff.lines().filter(|line| !line.starts_with(other)).flat_map(|line| [&line[1..], "\n"]).collect::<String>()
        };
        let text = self.sh.read_file(file)?;
        let old = side('+');
        ensure!(text.matches(&old).count() == 1, "{file} should have this once:\n{old}");
        Ok(self.sh.write_file(file, text.replace(&old, &side('-')))?)
    }

    fn readme(&self) -> Result<()> {
        let page = self.sh.read_file(self.clone.join("README.md"))?;
        let blocks = manual::blocks(&page);
        self.sh.change_dir(&self.home);
        self.run(blocks.iter().find(|block| block.code.starts_with("cargo new")).context("it has no steps")?.code)?;
        for (file, code) in blocks.iter().filter_map(|block| Some((block.file?, block.code))) {
            self.sh.write_file(file, code)?;
        }
        Self::expect(&self.run("cargo run")?, [&*(2 * (0..1024).sum::<u32>()).to_string()])
    }

    fn run_and_test(&self) -> Result<()> {
        Self::expect(&self.run("cargo run\ncargo test --test histogram")?, ANSWERS.into_iter().chain(["1 passed"]))
    }

    fn against_git(&self) -> Result<()> {
        self.sh.change_dir(&self.home);
        self.run("cargo dwell new from-git --dwell \"file://$DWELL\"\ncd from-git")?;
        self.run_and_test()
    }

    /// Building the project verifies the packages, so cargo need not.
    fn against_packages(&self) -> Result<()> {
        let sh = &self.sh;
        let packages = CRATES.map(|(name, _)| format!("-p {name}")).join(" ");
        self.run(&format!("cd \"$DWELL\"\ncargo package --no-verify {packages}"))?;
        let archives = sh.var("CARGO_TARGET_DIR")? + "/package";
        let mut patches = String::from("[patch.crates-io]\n");
        for (name, folder) in CRATES {
            let archive = format!("{archives}/{name}-{}.crate", env!("CARGO_PKG_VERSION"));
            let folder = sh.create_dir(self.home.join("packaged").join(folder))?;
            cmd!(sh, "tar xzmf {archive} -C {folder} --strip-components=1").quiet().run()?;
            if name != "dwell" && name != "dwell-builder" {
                patches += &format!("{name}.path = '{}'\n", folder.display());
            }
        }
        sh.change_dir(&self.home);
        self.run("cargo dwell new from-packages --dwell packaged\ncd from-packages")?;
        sh.write_file("Cargo.toml", sh.read_file("Cargo.toml")? + &patches)?;
        self.run_and_test()?;
        // As on docs.rs, which has neither CUDA nor a project's settings.
        sh.change_dir(self.home.join("packaged"));
        let members = CRATES.map(|(_, folder)| folder);
        sh.write_file("Cargo.toml", format!("[workspace]\nresolver = '3'\nmembers = {members:?}\n{patches}"))?;
        self.run("DOCS_RS=1 RUSTDOCFLAGS='-D warnings' cargo doc --no-deps").map(drop)
    }
}
