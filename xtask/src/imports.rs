//! Reads from a crate's source which file uses which. Test code is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Attribute, Expr, Item, ItemMod, Lit, Meta, UseTree};

/// The segments of a Rust path.
type Segments = Vec<String>;

/// A module. Those that `cfg` chooses between have the same path.
#[derive(Default)]
struct Module {
    path: Segments,
    /// Its file, relative to `src`.
    file: PathBuf,
    /// What its `use` items bring in, by name.
    aliases: Vec<(String, Segments)>,
    globs: Vec<Segments>,
    /// Every path in its other items.
    mentions: Vec<Segments>,
    types: Vec<String>,
}

pub struct Sources(Vec<Module>);

impl Sources {
    /// Reads the library whose `lib.rs` is in the folder `src`.
    pub fn read(src: &Path) -> Self {
        let mut sources = Self(Vec::new());
        sources.add_file(src, Vec::new(), "lib.rs".into());
        sources
    }

    fn add_file(&mut self, src: &Path, path: Segments, file: PathBuf) {
        let text = fs::read_to_string(src.join(&file)).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        self.add(src, path, file, syn::parse_file(&text).expect("the source is Rust").items);
    }

    fn add(&mut self, src: &Path, path: Segments, file: PathBuf, items: Vec<Item>) {
        let mut module = Module { path, file, ..Module::default() };
        for item in items {
            match item {
                Item::Mod(child) if child.attrs.iter().any(is_for_tests) => {}
                Item::Mod(child) => {
                    let path = [&module.path[..], &[child.ident.to_string()]].concat();
                    match child.content {
                        Some((_, items)) => self.add(src, path, module.file.clone(), items),
                        None => self.add_file(src, path, file_of(src, &module.file, &child)),
                    }
                }
                Item::Use(import) => module.add_use(Vec::new(), &import.tree),
                other => {
                    module.types.extend(type_name(&other));
                    add_paths(other.into_token_stream(), &mut module.mentions);
                }
            }
        }
        self.0.push(module);
    }

    /// For each file, the other files whose items it uses. A re-export is followed to the item's own file.
    pub fn imports(&self) -> BTreeMap<&Path, BTreeSet<&Path>> {
        let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
        for module in &self.0 {
            let paths = module.aliases.iter().map(|(_, path)| path).chain(&module.globs).chain(&module.mentions);
            let used = paths.flat_map(|path| self.resolve(module, path, false));
            imports.entry(&*module.file).or_default().extend(used.filter(|&file| file != module.file));
        }
        imports
    }

    /// Each type and trait, and its file.
    pub fn types(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.0.iter().flat_map(|module| module.types.iter().map(|name| (&name[..], &*module.file)))
    }

    /// The files that define what `path` names in `module`. Unless it `is_member`, the path may be another crate's.
    fn resolve<'a>(&'a self, module: &'a Module, path: &[String], is_member: bool) -> Vec<&'a Path> {
        let Some((first, rest)) = path.split_first() else { return Vec::new() };
        let inner = match first.as_str() {
            "crate" => Vec::new(),
            "self" => module.path.clone(),
            "super" => module.path[..module.path.len().saturating_sub(1)].to_vec(),
            _ => [&module.path[..], std::slice::from_ref(first)].concat(),
        };
        let modules = Vec::from_iter(self.0.iter().filter(|other| other.path == inner));
        if !modules.is_empty() {
            return modules.into_iter().flat_map(|other| self.resolve(other, rest, true)).collect();
        }
        let through = |prefix: &[String], rest: &[String]| self.resolve(module, &[prefix, rest].concat(), false);
        // An alias that starts with its own name is of another crate, or of a macro beside it.
        let aliases = Vec::from_iter(module.aliases.iter().filter(|(name, path)| name == first && path[0] != *first));
        match (&aliases[..], is_member) {
            ([], false) => Vec::new(),
            ([], true) if module.globs.is_empty() => vec![&module.file],
            ([], true) => module.globs.iter().flat_map(|glob| through(glob, path)).collect(),
            _ => aliases.into_iter().flat_map(|(_, target)| through(target, rest)).collect(),
        }
    }
}

impl Module {
    fn add_use(&mut self, prefix: Segments, tree: &UseTree) {
        let with = |last: &syn::Ident| [&prefix[..], &[last.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_use(with(&path.ident), &path.tree),
            UseTree::Name(name) if name.ident == "self" => {
                self.aliases.push((prefix[prefix.len() - 1].clone(), prefix))
            }
            UseTree::Name(name) => self.aliases.push((name.ident.to_string(), with(&name.ident))),
            UseTree::Rename(name) => self.aliases.push((name.rename.to_string(), with(&name.ident))),
            UseTree::Glob(_) => self.globs.push(prefix),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.add_use(prefix.clone(), tree)),
        }
    }
}

fn is_for_tests(attribute: &Attribute) -> bool {
    attribute.meta.require_list().is_ok_and(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

/// The file of a module that `parent`, which is a `lib.rs` or a `mod.rs`, declares.
fn file_of(src: &Path, parent: &Path, module: &ItemMod) -> PathBuf {
    let stem = parent.with_file_name(module.ident.to_string());
    for attribute in &module.attrs {
        if let Meta::NameValue(pair) = &attribute.meta
            && let (true, Expr::Lit(value)) = (pair.path.is_ident("path"), &pair.value)
            && let Lit::Str(name) = &value.lit
        {
            return stem.with_file_name(name.value());
        }
    }
    if src.join(&stem).join("mod.rs").exists() { stem.join("mod.rs") } else { stem.with_extension("rs") }
}

fn type_name(item: &Item) -> Option<String> {
    match item {
        Item::Struct(item) => Some(item.ident.to_string()),
        Item::Enum(item) => Some(item.ident.to_string()),
        Item::Trait(item) => Some(item.ident.to_string()),
        Item::Type(item) => Some(item.ident.to_string()),
        _ => None,
    }
}

/// Adds each run of names joined by `::`, in macros too. `$crate` is left out, since it is resolved in the user's crate.
fn add_paths(tokens: TokenStream, paths: &mut Vec<Segments>) {
    let mut path = Vec::new();
    let mut before = String::new();
    for token in tokens {
        match token {
            TokenTree::Punct(mark) => {
                before.push(mark.as_char());
                continue;
            }
            TokenTree::Ident(name) if before == "::" => path.push(name.to_string()),
            TokenTree::Ident(name) => {
                let first = if before.ends_with('$') { format!("${name}") } else { name.to_string() };
                paths.push(std::mem::replace(&mut path, vec![first]));
            }
            TokenTree::Group(group) => add_paths(group.stream(), paths),
            TokenTree::Literal(_) => {}
        }
        before.clear();
    }
    paths.push(path);
}
