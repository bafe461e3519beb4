//! The part of a manifest that is for the host and for other languages: doc comments, and what the bytes of each type and of
//! the state mean.
//!
//! The device needs none of it. `docs/modules.md` gives the text form.

use crate::hash::Hash;
use crate::text::Text;

/// A service's doc comments and types. The manifests of the first release have none.
#[derive(Clone, Copy, Debug)]
pub struct Interface {
    /// The doc comment of the service's struct.
    pub doc: &'static str,
    /// The name and the doc comment of each method that has one.
    pub method_docs: &'static [(&'static str, &'static str)],
    /// The spelling and the layout of each type that travels.
    pub types: &'static [(&'static str, &'static TypeLayout)],
    /// The fields of the state.
    pub state: &'static [StateField],
}

/// A field of a struct that derives `State`.
#[derive(Debug)]
pub struct StateField {
    /// Its name.
    pub name: &'static str,
    /// Its type, as the source spells it.
    pub ty: &'static str,
    /// The bytes that a hand-off saves of it once for the block.
    pub uniform: usize,
    /// The bytes that it saves for each lane.
    pub per_lane: usize,
    /// Whether its first four saved bytes are an offset on chip, or 0.
    pub has_offset: bool,
    /// The layout of its value, or of its elements.
    pub layout: &'static TypeLayout,
    /// Its own fields, if it derives `State` too.
    pub fields: &'static [StateField],
}

/// What the bytes of a type mean.
#[derive(Debug)]
pub struct TypeLayout {
    size: usize,
    align: usize,
    contents: Contents,
}

/// The kinds of [`TypeLayout`].
#[derive(Debug)]
#[allow(missing_docs, reason = "the variants describe their fields")]
pub enum Contents {
    /// Nothing is known of them.
    Bytes,
    /// One number, whose type has a name such as `u32`.
    Number(&'static str),
    /// Elements of one type.
    Array { len: usize, element: &'static TypeLayout },
    /// Fields, in the order of their declaration. A generic struct's name in the manifest ends with its `arguments`.
    Struct { name: &'static str, arguments: &'static [TypeArgument], doc: &'static str, fields: &'static [FieldLayout] },
    /// One of some variants, none of which has fields.
    Enum { name: &'static str, doc: &'static str, variants: &'static [VariantLayout] },
}

/// What a generic struct has for one of its parameters.
#[derive(Debug)]
pub enum TypeArgument {
    /// A type.
    Type(&'static TypeLayout),
    /// A constant.
    Constant(u64),
}

/// A field of a struct.
#[derive(Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub struct FieldLayout {
    pub name: &'static str,
    pub doc: &'static str,
    pub offset: usize,
    pub layout: &'static TypeLayout,
}

/// A variant of an enum.
#[derive(Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub struct VariantLayout {
    pub name: &'static str,
    pub doc: &'static str,
    pub discriminant: i128,
}

/// The fingerprint of a type of which nothing is known. It agrees with every other.
pub const UNKNOWN: u64 = 0;

impl Interface {
    /// That of a manifest with no such lines.
    pub const EMPTY: Self = Self { doc: "", method_docs: &[], types: &[], state: &[] };

    /// Writes its lines, for a service with so many lanes.
    pub(crate) const fn write(&self, text: &mut Text<'_>, lanes: usize) {
        if !self.doc.is_empty() {
            text.put("about ").quoted(self.doc).put("\n");
        }
        let mut docs = self.method_docs;
        while let [(method, doc), rest @ ..] = docs {
            text.put("doc ").put(method).put(" ").quoted(doc).put("\n");
            docs = rest;
        }
        let mut types = self.types;
        while let [(spelling, layout), rest @ ..] = types {
            text.put("type ").put(spelling).put(" ").number(layout.size as u64).put(" ").number(layout.fingerprint());
            text.put(" ").layout(layout).put("\n");
            types = rest;
        }
        text.state_fields(self.state, 0, lanes);
    }
}

impl TypeLayout {
    /// The layout of a `T` that has these contents.
    pub const fn of<T>(contents: Contents) -> Self {
        Self { size: size_of::<T>(), align: align_of::<T>(), contents }
    }

    const fn fingerprint(&self) -> u64 {
        if let Contents::Bytes = self.contents { UNKNOWN } else { self.hash(Hash::NEW).0 }
    }

    /// Adds all that gives the bytes their meaning, which leaves out doc comments and the names of structs and enums.
    const fn hash(&self, hash: Hash) -> Hash {
        let mut hash = hash.number(self.size as u64);
        match self.contents {
            Contents::Bytes => {}
            Contents::Number(name) => hash = hash.text(name),
            Contents::Array { element, .. } => hash = element.hash(hash),
            Contents::Struct { mut fields, .. } => {
                while let [field, rest @ ..] = fields {
                    hash = field.layout.hash(hash.text(field.name).number(field.offset as u64));
                    fields = rest;
                }
            }
            Contents::Enum { mut variants, .. } => {
                while let [variant, rest @ ..] = variants {
                    hash = hash.text(variant.name).number(variant.discriminant as u64);
                    variants = rest;
                }
            }
        }
        hash
    }
}

impl Text<'_> {
    /// Writes a line for each field that has none of its own. A hand-off saves the first at `place`.
    const fn state_fields(&mut self, mut fields: &[StateField], mut place: usize, lanes: usize) {
        while let [field, rest @ ..] = fields {
            if field.fields.is_empty() {
                self.put("field ")
                    .put(field.name)
                    .put(" ")
                    .number(place as u64)
                    .put(" ")
                    .number(field.has_offset as u64);
                self.put(" ").number(field.layout.fingerprint()).put(" ").put(field.ty).put("\n");
            }
            self.state_fields(field.fields, place, lanes);
            place += field.uniform + field.per_lane * lanes;
            fields = rest;
        }
    }

    /// Writes a layout as a JSON object.
    const fn layout(&mut self, layout: &TypeLayout) -> &mut Self {
        self.put(r#"{"size":"#).number(layout.size as u64).put(r#","align":"#).number(layout.align as u64);
        self.put(r#","kind":"#);
        match layout.contents {
            Contents::Bytes => self.put(r#""bytes""#),
            Contents::Number(name) => self.put(r#""number","name":"#).quoted(name),
            Contents::Array { len, element } => {
                self.put(r#""array","len":"#).number(len as u64).put(r#","element":"#).layout(element)
            }
            Contents::Struct { doc, mut fields, .. } => {
                self.put(r#""struct","name":""#).type_name(layout).put(r#"","doc":"#).quoted(doc).put(r#","fields":["#);
                while let [field, rest @ ..] = fields {
                    self.put("{").name_and_doc(field.name, field.doc).put(r#","offset":"#).number(field.offset as u64);
                    self.put(r#","type":"#).layout(field.layout).put(if rest.is_empty() { "}" } else { "}," });
                    fields = rest;
                }
                self.put("]")
            }
            Contents::Enum { name, doc, mut variants } => {
                self.put(r#""enum","#).name_and_doc(name, doc).put(r#","variants":["#);
                while let [VariantLayout { name, doc, discriminant }, rest @ ..] = variants {
                    self.put("{").name_and_doc(name, doc).put(r#","value":"#);
                    self.put(if *discriminant < 0 { "-" } else { "" }).number(discriminant.unsigned_abs() as u64);
                    self.put(if rest.is_empty() { "}" } else { "}," });
                    variants = rest;
                }
                self.put("]")
            }
        }
        .put("}")
    }

    /// Writes a name that other languages can use, such as `Span_f32x3` for `Span<[f32; 3]>`.
    const fn type_name(&mut self, layout: &TypeLayout) -> &mut Self {
        match layout.contents {
            Contents::Bytes => self.put("bytes"),
            Contents::Number(name) | Contents::Enum { name, .. } => self.put(name),
            Contents::Array { len, element } => self.type_name(element).put("x").number(len as u64),
            Contents::Struct { name, mut arguments, .. } => {
                self.put(name);
                while let [argument, rest @ ..] = arguments {
                    match *argument {
                        TypeArgument::Type(layout) => self.put("_").type_name(layout),
                        TypeArgument::Constant(value) => self.put("_").number(value),
                    };
                    arguments = rest;
                }
                self
            }
        }
    }

    const fn name_and_doc(&mut self, name: &str, doc: &str) -> &mut Self {
        self.put(r#""name":"#).quoted(name).put(r#","doc":"#).quoted(doc)
    }
}
