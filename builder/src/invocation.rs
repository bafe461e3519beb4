//! The cargo command that is running this build script.
//!
//! cargo tells a build script neither the user's workspace nor flags such as `--offline`. So the builder reads its
//! parent process's folder and command line from `/proc`.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

#[derive(Debug, Default, PartialEq)]
pub struct Invocation {
    /// Where it runs, which decides the configuration files that it reads.
    folder: PathBuf,
    /// The manifest that it names, if any.
    pub manifest: Option<PathBuf>,
    pub locked: bool,
    pub offline: bool,
    /// The values of `--config`.
    settings: Vec<String>,
}

impl Invocation {
    pub fn of_parent() -> Result<Self> {
        let process = PathBuf::from(format!("/proc/{}", std::os::unix::process::parent_id()));
        let line = fs::read(process.join("cmdline")).unwrap_or_default();
        // A sandbox can hide the parent. The package is then built as if cargo had been run in its own folder.
        let folder = fs::read_link(process.join("cwd")).or_else(|_| env::current_dir());
        Ok(Self::parse(folder.context("cannot tell where cargo runs")?, &String::from_utf8_lossy(&line)))
    }

    /// `line` has a zero byte after each word.
    fn parse(folder: PathBuf, line: &str) -> Self {
        let mut found = Self { folder, ..Self::default() };
        let mut words = line.split('\0').take_while(|word| *word != "--");
        while let Some(word) = words.next() {
            let (flag, attached) = word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)));
            let mut value = || attached.or_else(|| words.next());
            match flag {
                "--locked" => found.locked = true,
                "--offline" => found.offline = true,
                "--frozen" => (found.locked, found.offline) = (true, true),
                "--config" => found.settings.extend(value().map(String::from)),
                "--manifest-path" => found.manifest = value().map(|path| found.folder.join(path)),
                // That of `cargo install`.
                "--path" => found.manifest = value().map(|path| found.folder.join(path).join("Cargo.toml")),
                _ => {}
            }
        }
        found
    }

    /// Gives another cargo the same configuration and the same leave to use the network.
    pub fn configure<'c>(&self, cargo: &'c mut Command) -> &'c mut Command {
        cargo.current_dir(&self.folder).args(self.settings.iter().map(|setting| format!("--config={setting}")));
        cargo.args(self.offline.then_some("--offline"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Invocation {
        Invocation::parse("/work".into(), &line.replace(' ', "\0"))
    }

    #[test]
    fn flags_are_read_in_both_spellings_and_a_programs_own_are_not() {
        let expected = Invocation {
            folder: "/work".into(),
            manifest: Some("/work/app/Cargo.toml".into()),
            locked: true,
            offline: true,
            settings: vec!["a.b='c'".into()],
        };
        assert_eq!(parse("cargo build --frozen --manifest-path app/Cargo.toml --config a.b='c'"), expected);
        assert_eq!(parse("cargo --offline install --path=app --locked --config=a.b='c'"), expected);
        assert_eq!(
            parse("cargo run -- --offline --path x"),
            Invocation { folder: "/work".into(), ..Default::default() }
        );
    }
}
