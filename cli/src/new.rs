//! `cargo dwell new`: the template, with the two values that `cargo generate` would fill in, and perhaps a Python package.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use include_dir::{Dir, DirEntry, include_dir};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::bindings;

static TEMPLATE: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../template");
/// What `--python` adds. A file that the template has too is added to its end.
static FOR_PYTHON: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../template-python");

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

    /// Where pip finds the Python package, as a TOML string. A URL can have only some characters.
    fn python_requirement(&self) -> Result<String> {
        let url = match self {
            Self::Git(url) => format!("git+{url}#subdirectory=python"),
            Self::Folder(root) => {
                const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');
                format!("file://{}", percent_encode(root.join("python").as_os_str().as_encoded_bytes(), UNSAFE))
            }
        };
        Ok(serde_json::to_string(&format!("dwell @ {url}"))?)
    }
}

/// The name of the Python package in a folder.
fn package_name(folder: &Path) -> Result<String> {
    let own = std::path::absolute(folder)?.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = own.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    let is_valid = name.starts_with(|first: char| first.is_ascii_alphabetic()) && !name.ends_with('_');
    let is_free = !bindings::is_python_keyword(&name) && !["dwell", "numpy", "src", "tests"].contains(&name.as_str());
    ensure!(is_valid && is_free, "the package is named after its folder, and cannot be `{name}`; nothing was written");
    Ok(name)
}

pub fn make(folder: &Path, dwell: Option<String>, with_python: bool) -> Result<()> {
    let source = dwell.map_or_else(Source::own, |text| Source::parse(&text))?;
    let package = with_python.then(|| package_name(folder)).transpose()?;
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
    if let Some(package) = package {
        values.push(("my_package".into(), package));
        values.push((r#""{{dwell-python}}""#.into(), source.python_requirement()?));
        values.push((r#""examples"]"#.into(), r#""examples", "python"]"#.into()));
    }
    let mut templates = [&TEMPLATE].into_iter().chain(with_python.then_some(&FOR_PYTHON));
    templates.try_for_each(|template| write(template, folder, &values)).with_context(cannot)?;
    let last = if with_python { "pip install ." } else { "cargo run" };
    println!("made {0}. Next:\n\n    cd {0}\n    cargo dwell doctor --fix\n    {last}", folder.display());
    Ok(())
}

/// Writes a template's files, with each value in place of its placeholder in their paths and their texts.
fn write(template: &Dir<'_>, root: &Path, values: &[(String, String)]) -> Result<()> {
    let filled = |text: &str| values.iter().fold(text.to_owned(), |text, (place, value)| text.replace(place, value));
    for entry in template.entries().iter().filter(|entry| entry.path() != Path::new("cargo-generate.toml")) {
        let path = root.join(filled(&entry.path().to_string_lossy()));
        match entry {
            DirEntry::Dir(inner) => {
                fs::create_dir(path)?;
                write(inner, root, values)?;
            }
            DirEntry::File(file) => {
                let text = file.contents_utf8().context("the template has a file that is not text")?;
                File::options().create(true).append(true).open(path)?.write_all(filled(text).as_bytes())?;
            }
        }
    }
    Ok(())
}
