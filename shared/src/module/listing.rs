//! A manifest as read back from its text form.

use alloc::{format, string::String, vec, vec::Vec};

use super::FormatError;
use crate::manifest::{Field, Kind, Manifest, Method, Team};

/// What a module says about one service. The fields are those of [`Manifest`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Listing {
    pub name: String,
    pub entry: String,
    pub wire: u64,
    pub lanes: u32,
    pub on_chip: usize,
    pub saved: usize,
    pub state: u64,
    pub layout: u64,
    pub team: Team,
    /// The text form, which also lists the methods.
    pub text: String,
}

impl Listing {
    /// The listing of a manifest that is linked into this program.
    pub fn of(manifest: &Manifest) -> Self {
        let mut text = vec![0; manifest.write(&mut [])];
        manifest.write(&mut text);
        Self::parse(&String::from_utf8_lossy(&text)).expect("a manifest reads its own text form")
    }

    /// Reads the text form.
    pub fn parse(text: &str) -> Result<Self, FormatError> {
        let value = |key: &str| text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
        let number = |key| value(key)?.parse::<u64>().ok();
        let size = |key| u32::try_from(number(key)?).ok();
        let optional = |key| size(key).unwrap_or_default() as usize;
        let listing = || {
            Some(Self {
                name: value("service")?.into(),
                entry: value("entry")?.into(),
                wire: number("wire")?,
                lanes: size("lanes")?,
                on_chip: size("on-chip")? as usize,
                saved: size("saved")? as usize,
                state: number("state")?,
                layout: number("layout")?,
                team: Team {
                    flows: optional("flows"),
                    workers: optional("workers"),
                    grid_lanes: optional("grid-lanes"),
                },
                text: text.into(),
            })
        };
        listing().ok_or(FormatError::Damaged("a manifest lacks a field"))
    }

    /// The symbol of the kernel that runs its child grids, if it has any.
    pub fn grid_entry(&self) -> Option<String> {
        (self.team.grid_lanes > 0).then(|| format!("grid_of_{}", self.entry))
    }

    /// The name of the child with this number.
    pub fn child(&self, number: usize) -> Option<&str> {
        self.text.lines().filter_map(|line| line.strip_prefix("child ")).nth(number)
    }

    /// Whether it is a raw kernel, which has a loop of its own and no methods.
    pub fn is_raw(&self) -> bool {
        self.text.lines().any(|line| line.starts_with("shared "))
    }

    /// Its methods. They are leaked, so ask once.
    pub fn methods(&'static self) -> Result<&'static [Method], FormatError> {
        let (mut methods, mut arguments, mut head) = (Vec::<Method>::new(), Vec::new(), ("", ""));
        for (key, rest) in self.text.lines().filter_map(|line| line.split_once(' ')) {
            match (key, methods.last_mut()) {
                ("method" | "lane-method" | "flow", _) => head = (key, rest),
                ("argument", _) => {
                    let (name, rest) = rest.split_once(' ').unwrap_or_default();
                    arguments.push(field(name, rest)?);
                }
                ("reply", _) => methods.push(Method {
                    name: head.1,
                    arguments: core::mem::take(&mut arguments).leak(),
                    reply: field("", rest)?,
                    error: None,
                    per_lane: head.0 == "lane-method",
                    is_flow: head.0 == "flow",
                }),
                ("error", Some(method)) => method.error = Some(field("", rest)?),
                _ => {}
            }
        }
        Ok(methods.leak())
    }

    /// Each method's signature in a form for messages, such as `scale(f32 [4 B]) -> f32 [4 B]`.
    pub fn signatures(&self) -> Vec<String> {
        let (mut signatures, mut arguments, mut name) = (Vec::new(), Vec::new(), "");
        for line in self.text.lines() {
            match line.split_once(' ') {
                Some(("method", rest)) => (name, arguments) = (rest, Vec::new()),
                Some(("flow", rest)) => (name, arguments) = (rest, vec!["Flow".into()]),
                Some(("lane-method", rest)) => (name, arguments) = (rest, vec!["&self".into()]),
                Some((extra @ ("event" | "shared"), rest)) => signatures.push(format!("{extra} {}", describe(rest))),
                Some(("argument", rest)) => arguments.push(describe(rest.split_once(' ').unwrap_or_default().1)),
                Some(("reply", rest)) => {
                    signatures.push(format!("{name}({}) -> {}", arguments.join(", "), describe(rest)))
                }
                _ => {}
            }
        }
        signatures
    }
}

fn field(name: &'static str, text: &'static str) -> Result<Field, FormatError> {
    let mut words = text.splitn(4, ' ');
    let mut read = || {
        let kind = words.next().and_then(|word| Kind::ALL.into_iter().find(|kind| kind.word() == word))?;
        Some(Field {
            name,
            kind,
            size: words.next()?.parse().ok()?,
            align: words.next()?.parse().ok()?,
            ty: words.next()?,
        })
    };
    read().ok_or(FormatError::Damaged("a manifest has a field that cannot be read"))
}

fn describe(field: &str) -> String {
    match field.splitn(4, ' ').collect::<Vec<_>>()[..] {
        ["slice", size, _, ty] => format!("&[{ty}] [{size} B each]"),
        ["read", size, _, ty] => format!("Slice<{ty}> [{size} B each]"),
        ["write", size, _, ty] => format!("SliceMut<{ty}> [{size} B each]"),
        ["keep", size, _, ty] => format!("Kept<{ty}> [{size} B each]"),
        ["share", size, _, ty] => format!("Cells<{ty}> [{size} B each]"),
        [_, size, _, ty] => format!("{ty} [{size} B]"),
        _ => field.into(),
    }
}
