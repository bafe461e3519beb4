//! `cargo dwell new`: the template, with the two values that `cargo generate` would fill in.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use include_dir::{Dir, DirEntry, include_dir};

static TEMPLATE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../template");

/// The library crates that a project names, and their folders.
const CRATES: [(&str, &str); 3] = [("dwell", "host"), ("dwell-builder", "builder"), ("dwell-gpu", "gpu")];

enum Source {
    Git(String),
    Folder(PathBuf),
}

impl Source {
    fn parse(text: &str) -> Result<Self> {
        if text.contains("://") {
            return Ok(Self::Git(text.into()));
        }
        // cargo does not take git's short form, `user@host:path`.
        if let Some((host, path)) = text.split_once(':').filter(|(host, _)| host.contains('@') && !host.contains('/')) {
            return Ok(Self::Git(format!("ssh://{host}/{path}")));
        }
        let folder = fs::canonicalize(text)
            .with_context(|| format!("cannot find dwell at {text}; give `--dwell` its path or git URL"))?;
        for (_, part) in CRATES {
            ensure!(
                folder.join(part).join("Cargo.toml").exists(),
                "{text} is not a copy of dwell: it has no {part}/Cargo.toml"
            );
        }
        Ok(Self::Folder(folder))
    }

    /// Where this program came from. cargo may delete its clone of a git URL, and lists that URL beside `bin`.
    fn own() -> Result<Self> {
        let list =
            std::env::current_exe().and_then(|program| fs::read_to_string(program.with_file_name("../.crates.toml")));
        let entry = list.as_deref().unwrap_or_default().lines().find(|line| line.starts_with("\"cargo-dwell "));
        let url = entry.and_then(|entry| entry.split_once("(git+")?.1.split(['#', '?']).next());
        Self::parse(url.unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/..")))
    }

    /// The dependency's key and value. A JSON string is a TOML string too.
    fn of(&self, folder: &str) -> Result<String> {
        Ok(match self {
            Self::Git(url) => format!("git = {}", serde_json::to_string(url)?),
            Self::Folder(root) => format!("path = {}", serde_json::to_string(&root.join(folder))?),
        })
    }
}

pub fn make(folder: &Path, dwell: Option<String>) -> Result<()> {
    let source = dwell.map_or_else(Source::own, |text| Source::parse(&text))?;
    let cannot = || format!("cannot make a project in {}", folder.display());
    match fs::read_dir(folder).map(|mut entries| entries.next()) {
        Ok(Some(_)) => bail!("{} is not empty; nothing was written", folder.display()),
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error).with_context(cannot),
        _ => fs::create_dir_all(folder).with_context(cannot)?,
    }
    let name = fs::canonicalize(folder)?.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let mut values = vec![("{{project-name}}".to_owned(), name)];
    for (name, part) in CRATES {
        values.push((format!("{name} = {{ git = \"{{{{dwell}}}}\""), format!("{name} = {{ {}", source.of(part)?)));
    }
    write(&TEMPLATE, folder, &values).with_context(cannot)?;
    println!("made {0}. Next:\n\n    cd {0}\n    cargo dwell doctor --fix\n    cargo run", folder.display());
    Ok(())
}

fn write(template: &Dir<'_>, root: &Path, values: &[(String, String)]) -> Result<()> {
    for entry in template.entries().iter().filter(|entry| entry.path() != Path::new("cargo-generate.toml")) {
        match entry {
            DirEntry::Dir(inner) => {
                fs::create_dir(root.join(inner.path()))?;
                write(inner, root, values)?;
            }
            DirEntry::File(file) => {
                let text = file.contents_utf8().context("the template has a file that is not text")?;
                let text = values.iter().fold(text.to_owned(), |text, (place, value)| text.replace(place, value));
                File::create_new(root.join(file.path()))?.write_all(text.as_bytes())?;
            }
        }
    }
    Ok(())
}
