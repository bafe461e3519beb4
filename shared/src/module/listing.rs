//! A manifest as read back from its text form.

use alloc::{format, string::String, vec, vec::Vec};
use core::fmt;

use super::FormatError;
use crate::manifest::{Field, Kind, Manifest, Method, SYMBOL_PREFIX, Team};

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

    /// The most registers that a lane can have in every one of its kernels. The assembler must be told, since it does
    /// not apply a kernel's block size to a function whose address is taken.
    pub fn max_registers(&self) -> u32 {
        // A multiprocessor has four parts, each with 16,384 registers for a quarter of the warps, handed out in eights.
        let warps_in_a_part = self.lanes.max(self.team.grid_lanes as u32).div_ceil(4 * 32).max(1);
        (16_384 / 32 / warps_in_a_part / 8 * 8).min(255)
    }

    /// The symbols of its kernels and of its manifest, which lead to all else that it needs of the PTX.
    pub fn symbols(&self) -> Vec<String> {
        [self.entry.clone(), format!("{SYMBOL_PREFIX}{}", self.entry)].into_iter().chain(self.grid_entry()).collect()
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

/// A field's kind, size, alignment and type.
fn parts(text: &str) -> Option<(Kind, usize, usize, &str)> {
    let mut words = text.splitn(4, ' ');
    let kind = words.next().and_then(|word| Kind::ALL.into_iter().find(|kind| kind.word() == word))?;
    Some((kind, words.next()?.parse().ok()?, words.next()?.parse().ok()?, words.next()?))
}

fn field(name: &'static str, text: &'static str) -> Result<Field, FormatError> {
    let (kind, size, align, ty) =
        parts(text).ok_or(FormatError::Damaged("a manifest has a field that cannot be read"))?;
    Ok(Field { name, ty, kind, size, align })
}

fn describe(text: &str) -> String {
    match parts(text) {
        Some((kind @ (Kind::Value | Kind::Callback), size, _, ty)) => format!("{} [{size} B]", spell(kind, ty)),
        Some((kind, size, _, ty)) => format!("{} [{size} B each]", spell(kind, ty)),
        None => text.into(),
    }
}

/// A field's type as a handler has it.
fn spell(kind: Kind, ty: &str) -> String {
    match kind {
        Kind::Value => ty.into(),
        Kind::Slice => format!("&[{ty}]"),
        Kind::Read => format!("Slice<{ty}>"),
        Kind::Write => format!("SliceMut<{ty}>"),
        Kind::Keep => format!("Kept<{ty}>"),
        Kind::Share => format!("Cells<{ty}>"),
        Kind::Callback => format!("Callback<{}>", ty.get(1..ty.len().saturating_sub(1)).unwrap_or(ty)),
    }
}

/// Its signature, such as `scale(&mut self, by: f32) -> f32`.
impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let receiver = if self.is_flow {
            "flow"
        } else if self.per_lane {
            "&self"
        } else {
            "&mut self"
        };
        write!(f, "{}({receiver}", self.name)?;
        self.arguments.iter().try_for_each(|field| write!(f, ", {}: {}", field.name, spell(field.kind, field.ty)))?;
        write!(f, ") -> {}", spell(self.reply.kind, self.reply.ty))
    }
}
