//! A manifest as read back from its text form.

use alloc::{collections::BTreeMap, format, string::String, vec, vec::Vec};
use core::fmt;

use super::FormatError;
use crate::hash::Hash;
use crate::interface::UNKNOWN;
use crate::manifest::{Concurrency, Field, Kind, Manifest, Method, SYMBOL_PREFIX};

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
    pub concurrency: Concurrency,
    /// The names of its children, in the order that numbers them.
    pub children: Vec<String>,
    /// The fields of its state, with those of nested structs in their places. The first release listed none.
    pub state_fields: Vec<ListedStateField>,
    /// The text form, which module files store.
    pub text: String,
    methods: Vec<ListedMethod>,
    /// The type of its events, and of what a raw kernel shares, each under the name `event` or `shared`.
    extras: Vec<ListedField>,
    /// The types that travel, by their spellings. The first release listed none.
    types: BTreeMap<String, ListedType>,
}

/// What a `field` line says of a [`StateField`](crate::interface::StateField).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedStateField {
    /// Its name and its type, as in `total: u64`.
    pub declaration: String,
    /// Where a hand-off saves it, among the fields.
    pub place: usize,
    /// Whether its first four saved bytes are an offset on chip, or 0.
    pub has_offset: bool,
    /// A hash of the layout of its value or its elements, or [`UNKNOWN`].
    pub fingerprint: u64,
}

impl ListedStateField {
    fn parse(text: &str) -> Option<Self> {
        let [name, place, has_offset, fingerprint, ty] = Vec::from_iter(text.splitn(5, ' ')).try_into().ok()?;
        let declaration = format!("{name}: {ty}");
        Some(Self {
            declaration,
            place: place.parse().ok()?,
            has_offset: has_offset == "1",
            fingerprint: fingerprint.parse().ok()?,
        })
    }

    /// Whether both this field and one with that fingerprint are described, and differently.
    pub fn conflicts_with(&self, fingerprint: u64) -> bool {
        self.fingerprint != fingerprint && ![self.fingerprint, fingerprint].contains(&UNKNOWN)
    }
}

/// What the host needs of a `type` line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct ListedType {
    size: usize,
    /// A hash of its layout, or [`UNKNOWN`].
    fingerprint: u64,
}

/// A [`Method`] that owns its text.
#[derive(Clone, Debug, PartialEq, Eq)]
struct ListedMethod {
    name: String,
    arguments: Vec<ListedField>,
    reply: ListedField,
    error: Option<ListedField>,
    per_lane: bool,
    is_flow: bool,
}

/// A [`Field`] that owns its text.
#[derive(Clone, Debug, PartialEq, Eq)]
struct ListedField {
    name: String,
    ty: String,
    kind: Kind,
    size: usize,
    align: usize,
}

impl Listing {
    /// The listing of a manifest that is linked into this program.
    pub fn of(manifest: &Manifest) -> Self {
        let mut text = vec![0; manifest.write(&mut [])];
        manifest.write(&mut text);
        Self::parse(&String::from_utf8_lossy(&text)).expect("a manifest reads its own text form")
    }

    /// Reads the text form, in which each line is a key and a value. Unknown keys are ignored.
    pub fn parse(text: &str) -> Result<Self, FormatError> {
        let mut values = BTreeMap::new();
        let mut children = Vec::new();
        let mut methods = Vec::<ListedMethod>::new();
        let mut extras = Vec::new();
        let mut types = BTreeMap::new();
        let mut state_fields = Vec::new();
        // A method's lines are its head, its arguments, its reply and perhaps its error.
        let mut head = ("", "");
        let mut arguments = Vec::new();
        for (key, value) in text.lines().filter_map(|line| line.split_once(' ')) {
            match (key, methods.last_mut()) {
                ("method" | "lane-method" | "flow", _) => head = (key, value),
                ("argument", _) => {
                    let (name, rest) = value.split_once(' ').unwrap_or_default();
                    arguments.push(ListedField::parse(name, rest)?);
                }
                ("reply", _) => methods.push(ListedMethod {
                    name: head.1.into(),
                    arguments: core::mem::take(&mut arguments),
                    reply: ListedField::parse("", value)?,
                    error: None,
                    per_lane: head.0 == "lane-method",
                    is_flow: head.0 == "flow",
                }),
                ("error", Some(method)) => method.error = Some(ListedField::parse("", value)?),
                ("event" | "shared", _) => extras.push(ListedField::parse(key, value)?),
                ("type", _) => types.extend(ListedType::parse(value)),
                ("field", _) => state_fields.extend(ListedStateField::parse(value)),
                ("child", _) => children.push(value.into()),
                _ => _ = values.entry(key).or_insert(value),
            }
        }

        let lacking = || FormatError::Damaged("a manifest lacks a field");
        let value = |key| values.get(key).copied().ok_or_else(lacking);
        let number = |key| value(key)?.parse::<u64>().map_err(|_| lacking());
        let size = |key| u32::try_from(number(key)?).map_err(|_| lacking());
        let optional = |key| size(key).unwrap_or_default() as usize;
        Ok(Self {
            name: value("service")?.into(),
            entry: value("entry")?.into(),
            wire: number("wire")?,
            lanes: size("lanes")?,
            on_chip: size("on-chip")? as usize,
            saved: size("saved")? as usize,
            state: number("state")?,
            layout: number("layout")?,
            concurrency: Concurrency {
                flows: optional("flows"),
                workers: optional("workers"),
                grid_lanes: optional("grid-lanes"),
            },
            children,
            state_fields,
            text: text.into(),
            methods,
            extras,
            types,
        })
    }

    /// The spelling of a type that both describe, and describe differently.
    pub fn conflicting_type(&self, other: &Self) -> Option<&str> {
        let conflicts = |(ty, own): &(&String, &ListedType)| {
            let both = [own.fingerprint, other.types.get(*ty).map_or(UNKNOWN, |theirs| theirs.fingerprint)];
            both[0] != both[1] && !both.contains(&UNKNOWN)
        };
        self.types.iter().find(conflicts).map(|(ty, _)| ty.as_str())
    }

    /// A hash of its methods and of their types' layouts, by which a generated C header knows its service.
    pub fn fingerprint(&self) -> u64 {
        self.types.values().fold(Hash::NEW.number(self.layout), |hash, ty| hash.number(ty.fingerprint)).0
    }

    /// The spellings of the two types in a callback's `(Question,Answer)`, or in a `Result<Value,Error>`.
    pub fn sides<'a>(&self, pair: &'a str) -> Option<[&'a str; 2]> {
        let list = pair.split_once(['(', '<'])?.1.strip_suffix([')', '>'])?;
        // A side can have commas of its own.
        let mut splits = list.match_indices(',').map(|(comma, _)| [&list[..comma], &list[comma + 1..]]);
        splits.find(|sides| sides.iter().all(|side| self.types.contains_key(*side)))
    }

    /// The sizes of a callback's question and answer.
    pub fn callback_sizes(&self, callback: &Field) -> Option<[usize; 2]> {
        self.sides(callback.ty).map(|sides| sides.map(|side| self.types[side].size))
    }

    /// The spelling and the size of its events' type.
    pub fn event(&self) -> Option<(&str, usize)> {
        self.extras.iter().find(|extra| extra.name == "event").map(|event| (event.ty.as_str(), event.size))
    }

    /// The symbol of the kernel that runs its child grids, if it has any.
    pub fn grid_entry(&self) -> Option<String> {
        (self.concurrency.grid_lanes > 0).then(|| format!("grid_of_{}", self.entry))
    }

    /// The most registers that a lane can have in every one of its kernels. The assembler must be told, since it does
    /// not apply a kernel's block size to a function whose address is taken.
    pub fn max_registers(&self) -> u32 {
        // A multiprocessor has four parts, each with 16,384 registers for a quarter of the warps, handed out in eights.
        let warps_in_a_part = self.lanes.max(self.concurrency.grid_lanes as u32).div_ceil(4 * 32).max(1);
        (16_384 / 32 / warps_in_a_part / 8 * 8).min(255)
    }

    /// The symbols of its kernels and of its manifest, which lead to all else that it needs of the PTX.
    pub fn symbols(&self) -> Vec<String> {
        [self.entry.clone(), format!("{SYMBOL_PREFIX}{}", self.entry)].into_iter().chain(self.grid_entry()).collect()
    }

    /// Whether it is a raw kernel, which has a loop of its own and no methods.
    pub fn is_raw(&self) -> bool {
        self.extras.iter().any(|extra| extra.name == "shared")
    }

    /// Its methods. They are leaked, so ask once.
    pub fn methods(&'static self) -> &'static [Method] {
        let leak = |method: &'static ListedMethod| Method {
            name: &method.name,
            arguments: Vec::from_iter(method.arguments.iter().map(ListedField::as_field)).leak(),
            reply: method.reply.as_field(),
            error: method.error.as_ref().map(ListedField::as_field),
            per_lane: method.per_lane,
            is_flow: method.is_flow,
        };
        Vec::from_iter(self.methods.iter().map(leak)).leak()
    }

    /// Each method's signature in a form for messages, such as `scale(f32 [4 B]) -> f32 [4 B]`, and then its extras.
    pub fn signatures(&self) -> Vec<String> {
        let signature = |method: &ListedMethod| {
            let receiver = method.is_flow.then_some("Flow").or(method.per_lane.then_some("&self")).map(String::from);
            let arguments =
                Vec::from_iter(receiver.into_iter().chain(method.arguments.iter().map(ListedField::describe)));
            format!("{}({}) -> {}", method.name, arguments.join(", "), method.reply.describe())
        };
        let extras = self.extras.iter().map(|extra| format!("{} {}", extra.name, extra.describe()));
        self.methods.iter().map(signature).chain(extras).collect()
    }
}

impl ListedType {
    /// Reads a type's spelling, size and fingerprint.
    fn parse(text: &str) -> Option<(String, Self)> {
        let mut words = text.split(' ');
        let spelling = words.next()?.into();
        Some((spelling, Self { size: words.next()?.parse().ok()?, fingerprint: words.next()?.parse().ok()? }))
    }
}

impl ListedField {
    /// Reads a field's kind, size, alignment and type.
    fn parse(name: &str, text: &str) -> Result<Self, FormatError> {
        let mut words = text.splitn(4, ' ');
        let mut read = || {
            let kind = words.next().and_then(|word| Kind::ALL.into_iter().find(|kind| kind.word() == word))?;
            let size = words.next()?.parse().ok()?;
            let align = words.next()?.parse().ok()?;
            Some(Self { name: name.into(), ty: words.next()?.into(), kind, size, align })
        };
        read().ok_or(FormatError::Damaged("a manifest has a field that cannot be read"))
    }

    fn as_field(&'static self) -> Field {
        Field { name: &self.name, ty: &self.ty, kind: self.kind, size: self.size, align: self.align }
    }

    fn describe(&self) -> String {
        let each = if matches!(self.kind, Kind::Value | Kind::Callback) { "" } else { " each" };
        format!("{} [{} B{each}]", spell(self.kind, &self.ty), self.size)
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
        Kind::Stream => format!("Sender<{ty}>"),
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
