//! Tests that hold the crates' insides to their layers: imports point down, no files import each other, and no internal
//! type shares a name with another.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::imports::Sources;

/// The top-level modules of `dwell`, from the bottom up. A module may use only those before it.
const HOST: &str = "gpus error mutex interner fork wait exit log module exported options backend driver memory mailbox endpoint \
                    service sharing buffer cells kernel client device untyped";
/// Those of `dwell-gpu`.
const GPU: &str = "primitives simulator hardware math context collectives describe log service endpoint flow team limits kernel raw linked saved";
/// Those of `dwell-macros`.
const MACROS: &str = "syntax options generics model parse_children parse client flows describe interface manifest kernels device limits state portable log";

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// Describes each upward import and each cycle in the crate whose sources are in `src`.
fn violations(src: &Path, layers: &str) -> Vec<String> {
    let sources = Sources::read(src);
    let mut imports = sources.imports();
    let height = |file: &Path| {
        let module = file.iter().next().map(|name| Path::new(name).with_extension("")).unwrap_or_default();
        let place = layers.split(' ').chain(["lib"]).position(|layer| Path::new(layer) == module);
        place.unwrap_or_else(|| panic!("{} is in no layer", file.display()))
    };
    let mut found = Vec::new();
    for (user, used) in &imports {
        let upward = used.iter().filter(|used| height(used) > height(user));
        found.extend(upward.map(|used| format!("{} uses {}, which is above it", user.display(), used.display())));
    }
    // What is left once no file can be peeled off either end lies on a cycle.
    let is_used = |imports: &BTreeMap<_, BTreeSet<_>>, file| imports.values().any(|used| used.contains(file));
    while let Some((&end, _)) = imports.iter().find(|&(&file, used)| used.is_empty() || !is_used(&imports, file)) {
        imports.remove(end);
        imports.values_mut().for_each(|used| _ = used.remove(end));
    }
    found.extend(imports.iter().map(|(file, used)| format!("{} is on a cycle, through {used:?}", file.display())));
    found
}

#[test]
fn imports_point_down_and_form_no_cycle() {
    let found = [("host", HOST), ("gpu", GPU), ("macros", MACROS)].into_iter().flat_map(|(folder, layers)| {
        violations(&root().join(folder).join("src"), layers).into_iter().map(move |line| format!("{folder}: {line}\n"))
    });
    let found = String::from_iter(found);
    assert!(found.is_empty(), "{found}");
}

#[test]
fn an_upward_import_and_a_cycle_are_found_through_re_exports_and_macros() {
    let src = tempfile::TempDir::new().unwrap();
    fs::create_dir(src.path().join("high")).unwrap();
    for (file, text) in [
        ("lib.rs", "mod low; mod high; pub use high::Top;"),
        ("low.rs", "fn f() { assert!(crate::Top::IS); }"),
        ("high/mod.rs", "mod a; mod b; mod top; pub use self::top::Top;"),
        ("high/top.rs", "pub struct Top; #[cfg(test)] mod tests { use crate::low::f; }"),
        ("high/a.rs", "use super::b; pub fn f() { b::g() }"),
        ("high/b.rs", "use super::a::{f as other}; pub fn g() {}"),
    ] {
        fs::write(src.path().join(file), text).unwrap();
    }
    let expected = [
        "low.rs uses high/top.rs, which is above it",
        r#"high/a.rs is on a cycle, through {"high/b.rs"}"#,
        r#"high/b.rs is on a cycle, through {"high/a.rs"}"#,
    ];
    assert_eq!(violations(src.path(), "low high"), expected);
}

#[test]
fn no_internal_type_shares_a_name_with_another() {
    let mut places = BTreeMap::<String, Vec<(PathBuf, bool)>>::new();
    for (folder, name) in [("shared", "dwell_shared"), ("gpu", "dwell_gpu"), ("host", "dwell"), ("macros", "")] {
        let api = fs::read_to_string(root().join(format!("docs/api/{name}.txt"))).unwrap_or_default();
        for (ty, file) in Sources::read(&root().join(folder).join("src")).types() {
            let definitions = api.lines().filter(|line| !line.starts_with("impl") && !line.contains(" fn "));
            let mut paths = definitions.filter_map(|line| line.split([' ', '<', '(']).find(|word| word.contains("::")));
            let is_public = paths.any(|path| path.trim_end_matches(':').ends_with(&format!("::{ty}")));
            places.entry(ty.into()).or_default().push((Path::new(folder).join(file), is_public));
        }
    }
    // The simulator has its own form of some of the hardware layer's types.
    let are_twins = |places: &[(PathBuf, bool)]| matches!(places, [(first, _), (second, _)] if first.starts_with("gpu/hardware") && second.starts_with("gpu/simulator"));
    places
        .retain(|_, places| places.len() > 1 && !are_twins(places) && !places.iter().all(|&(_, is_public)| is_public));
    assert!(places.is_empty(), "{places:?}");
}
