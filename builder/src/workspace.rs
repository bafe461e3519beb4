//! The workspace in which the nested cargo builds the service, so that the GPU gets the dependencies that the
//! simulator gets.
//!
//! A member of the user's workspace is built there. A dependency cannot be: cargo takes no features for it, and may not
//! need it for the GPU's target at all. Nor can it be built from its own manifest, which knows nothing of the user's lock
//! file and `[patch]`. It gets a *stand-in*: a workspace under `target/dwell` that depends on it and has copies of both.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use toml::{Table, Value, toml};

use crate::invocation::Invocation;
use crate::rust::{Rust, output};
use crate::variable;

/// The package whose build script is running.
pub struct Package {
    pub name: String,
    version: String,
    pub manifest: PathBuf,
    /// With commas between them.
    features: String,
}

impl Package {
    pub fn current() -> Result<Self> {
        Ok(Self {
            name: variable("CARGO_PKG_NAME")?,
            version: variable("CARGO_PKG_VERSION")?,
            manifest: variable("CARGO_MANIFEST_PATH")?.into(),
            features: env::var("CARGO_CFG_FEATURE").unwrap_or_default(),
        })
    }

    fn is(&self, locked: &Locked) -> bool {
        locked.name == self.name && locked.version == self.version
    }
}

/// A package of a lock file.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Locked {
    name: String,
    version: String,
    /// A package that is named by its path has none.
    source: Option<String>,
}

pub struct Workspace {
    invocation: Invocation,
    /// The manifest whose lock file and patches hold.
    root: PathBuf,
    /// The manifest of the stand-in, if there is one.
    stand_in: Option<PathBuf>,
}

impl Workspace {
    /// Finds the user's workspace, and writes a stand-in under `folder` if the package needs one.
    pub fn prepare(rust: &Rust, invocation: Invocation, package: &Package, folder: &Path) -> Result<Self> {
        let root_of = |manifest: Option<&PathBuf>| {
            let mut cargo = rust.cargo();
            invocation.configure(&mut cargo).args(["locate-project", "--workspace", "--message-format=plain"]);
            cargo.args(manifest.iter().flat_map(|manifest| ["--manifest-path".as_ref(), manifest.as_os_str()]));
            fs::canonicalize(output(&mut cargo).ok()?).ok()
        };
        let own = root_of(Some(&package.manifest));
        let users = root_of(invocation.manifest.as_ref());
        if let Some(root) = own.clone().filter(|own| Some(own) == users.as_ref()) {
            return Ok(Self { invocation, root, stand_in: None });
        }
        // `cargo install` of a published crate has no workspace, whatever folder it is run in.
        let users = users.filter(|root| locked(root).iter().any(|locked| package.is(locked)));
        let root = users.or(own).unwrap_or(package.manifest.clone());
        let stand_in = folder.join("workspaces").join(&package.name).join("Cargo.toml");
        write_stand_in(&stand_in, &root, package).with_context(|| format!("cannot write {}", stand_in.display()))?;
        Ok(Self { invocation, root, stand_in: Some(stand_in) })
    }

    /// Has a cargo command take the package from this workspace.
    pub fn select(&self, cargo: &mut Command, package: &Package) {
        self.invocation.configure(cargo).arg("--manifest-path");
        match &self.stand_in {
            Some(manifest) => cargo.arg(manifest).arg(format!("--package={}@{}", package.name, package.version)),
            None => {
                cargo.arg(&package.manifest).args(["--no-default-features", "--features", &package.features]);
                cargo.args(self.invocation.locked.then_some("--locked"))
            }
        };
    }

    /// Holds a stand-in to `--locked`, after a build. cargo cannot, since it must drop the unused part of the copied lock
    /// file.
    pub fn check_lock(&self) -> Result<()> {
        let Some(stand_in) = self.stand_in.as_ref().filter(|_| self.invocation.locked) else { return Ok(()) };
        let allowed = locked(&self.root);
        for used in locked(stand_in).iter().filter(|used| used.source.is_some() && !allowed.is_empty()) {
            ensure!(
                allowed.contains(used),
                "the GPU's build needs {} {}, which {} does not have, and `--locked` was passed",
                used.name,
                used.version,
                lock_file(&self.root).display()
            );
        }
        Ok(())
    }

    /// The files whose change can change the dependencies.
    pub fn inputs(&self) -> impl Iterator<Item = PathBuf> {
        [self.root.clone(), lock_file(&self.root)].into_iter().filter(|file| file.exists())
    }
}

fn lock_file(manifest: &Path) -> PathBuf {
    manifest.with_extension("lock")
}

fn read_table(file: &Path) -> Result<Table> {
    let read = || anyhow::Ok(fs::read_to_string(file)?.parse()?);
    read().with_context(|| format!("cannot read {}", file.display()))
}

/// The packages in a workspace's lock file, or none if it has no such file.
fn locked(manifest: &Path) -> BTreeSet<Locked> {
    let lock = read_table(&lock_file(manifest)).unwrap_or_default();
    let packages = lock.get("package").and_then(Value::as_array).into_iter().flatten();
    let read = |package: &Value| {
        let text = |key| package.get(key)?.as_str().map(String::from);
        Some(Locked { name: text("name")?, version: text("version")?, source: text("source") })
    };
    packages.filter_map(read).collect()
}

fn write_stand_in(stand_in: &Path, root: &Path, package: &Package) -> Result<()> {
    let entry = locked(root).into_iter().find(|locked| package.is(locked));
    let mut service = location(entry.and_then(|entry| entry.source).as_deref(), package);
    service.insert("package".into(), package.name.clone().into());
    service.insert("default-features".into(), false.into());
    service.insert("features".into(), Vec::from_iter(package.features.split_terminator(',')).into());
    let mut manifest = toml! {
        [workspace]
        [package]
        name = "dwell-stand-in"
        edition = "2024"
        [lib]
        path = "lib.rs"
        [dependencies]
        service = service
    };
    let users = read_table(root)?;
    for key in ["patch", "replace"] {
        if let Some(mut overrides) = users.get(key).cloned() {
            make_paths_absolute(&mut overrides, root.parent().unwrap_or(root));
            manifest.insert(key.into(), overrides);
        }
    }

    fs::create_dir_all(stand_in.with_file_name(""))?;
    fs::write(stand_in, manifest.to_string())?;
    fs::write(stand_in.with_file_name("lib.rs"), "")?;
    Ok(fs::write(lock_file(stand_in), fs::read(lock_file(root)).unwrap_or_default())?)
}

/// The keys of a dependency on the package, for its `source` in a lock file.
fn location(source: Option<&str>, package: &Package) -> Table {
    let mut keys = Vec::<(String, String)>::new();
    match source.map(|source| (source, source.strip_prefix("git+"))) {
        None => keys.push(("path".into(), package.manifest.with_file_name("").display().to_string())),
        // Such as `URL?branch=main#COMMIT`. The copied lock file keeps the commit.
        Some((_, Some(git))) => {
            let repository = git.split('#').next().unwrap_or(git);
            let (url, reference) = repository.split_once('?').unwrap_or((repository, ""));
            keys.push(("git".into(), url.into()));
            keys.extend(form_urlencoded::parse(reference.as_bytes()).into_owned());
        }
        Some((registry, None)) => {
            keys.push(("registry-index".into(), registry.trim_start_matches("registry+").into()));
            keys.push(("version".into(), format!("={}", package.version)));
        }
    }
    keys.into_iter().map(|(key, value)| (key, value.into())).collect()
}

fn make_paths_absolute(value: &mut Value, base: &Path) {
    for (key, inner) in value.as_table_mut().into_iter().flatten() {
        match inner {
            Value::String(path) if key == "path" => *path = base.join(&path).display().to_string(),
            _ => make_paths_absolute(inner, base),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_source_becomes_the_dependency_that_leads_to_it() {
        let package = Package {
            name: "a".into(),
            version: "1.2.3".into(),
            manifest: "/a/Cargo.toml".into(),
            features: String::new(),
        };
        for (source, keys) in [
            (None, toml!(path = "/a/")),
            (Some("git+file:///a#1f"), toml!(git = "file:///a")),
            (Some("git+file:///a?branch=my%2Fwork#1f"), toml! { git = "file:///a" branch = "my/work" }),
            (Some("registry+file:///index"), toml! { registry-index = "file:///index" version = "=1.2.3" }),
            (Some("sparse+file:///index/"), toml! { registry-index = "sparse+file:///index/" version = "=1.2.3" }),
        ] {
            assert_eq!(location(source, &package), keys);
        }
    }
}
