//! The services and types that some manifests describe.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use dwell_shared::manifest::{Field, Method};
use dwell_shared::module::Listing;
use serde::Deserialize;

/// What the bytes of a type mean. `docs/modules.md` gives the JSON.
#[derive(Clone, Deserialize, PartialEq)]
pub struct Layout {
    pub size: usize,
    pub align: usize,
    #[serde(flatten)]
    pub contents: Contents,
}

#[derive(Clone, Deserialize, PartialEq)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Contents {
    Bytes,
    Number { name: String },
    Array { len: usize, element: Box<Layout> },
    Struct { name: String, doc: String, fields: Vec<Member> },
    Enum { name: String, doc: String, variants: Vec<Variant> },
}

#[derive(Clone, Deserialize, PartialEq)]
pub struct Member {
    pub name: String,
    pub doc: String,
    pub offset: usize,
    #[serde(rename = "type")]
    pub layout: Layout,
}

#[derive(Clone, Deserialize, PartialEq)]
pub struct Variant {
    pub name: String,
    pub doc: String,
    pub value: serde_json::Number,
}

impl Layout {
    /// The element of an array with any number of axes. Any other type is its own.
    pub fn innermost(&self) -> &Self {
        if let Contents::Array { element, .. } = &self.contents { element.innermost() } else { self }
    }

    /// The fields of a struct that have any bytes.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        let fields = if let Contents::Struct { fields, .. } = &self.contents { &fields[..] } else { &[] };
        fields.iter().filter(|field| field.layout.size > 0)
    }

    /// Adds the structs and enums in it, with their names, each after those of its own fields.
    fn add_named<'a>(&'a self, named: &mut Vec<(&'a str, &'a Self)>) {
        let own = self.innermost();
        own.members().for_each(|member| member.layout.add_named(named));
        if let Contents::Struct { name, .. } | Contents::Enum { name, .. } = &own.contents
            && self.size > 0
            && !named.contains(&(name, own))
        {
            named.push((name, own));
        }
    }
}

pub struct Service {
    pub listing: &'static Listing,
    pub methods: &'static [Method],
    pub doc: String,
    method_docs: HashMap<String, String>,
    /// Each with its spelling, in the manifest's order.
    types: Vec<(String, Layout)>,
}

impl Service {
    fn new(listing: Listing) -> Result<Self> {
        let listing: &'static Listing = Box::leak(listing.into());
        let mut service = Self {
            listing,
            methods: listing.methods(),
            doc: String::new(),
            method_docs: HashMap::new(),
            types: Vec::new(),
        };
        for line in listing.text.lines() {
            let words = |count| Vec::from_iter(line.splitn(count, ' '));
            if let ["about", doc] = words(2)[..] {
                service.doc = serde_json::from_str(doc)?;
            } else if let ["doc", method, doc] = words(3)[..] {
                service.method_docs.insert(method.into(), serde_json::from_str(doc)?);
            } else if let ["type", spelling, _, _, layout] = words(5)[..] {
                service.types.push((spelling.into(), serde_json::from_str(layout)?));
            }
        }
        let is_listed = |field: &Field| service.find(field.ty).is_some() || listing.sides(field.ty).is_some();
        let is_complete =
            service.methods.iter().all(|method| method.arguments.iter().chain([&method.reply]).all(is_listed));
        ensure!(is_complete, "it does not list its types' layouts; build it again with this dwell");
        Ok(service)
    }

    fn find(&self, spelling: &str) -> Option<&Layout> {
        self.types.iter().find(|(own, _)| own == spelling).map(|(_, layout)| layout)
    }

    /// The layout of a type that travels.
    pub fn layout(&self, spelling: &str) -> &Layout {
        self.find(spelling).expect("`new` has found every type")
    }

    /// The spellings of a callback's question and answer, or of a `Result`'s value and error.
    pub fn sides(&self, pair: &Field) -> [&'static str; 2] {
        self.listing.sides(pair.ty).expect("`new` has found every type")
    }

    /// The spelling of what a method gives when it succeeds.
    pub fn value_of(&self, method: &Method) -> &'static str {
        if method.error.is_some() { self.sides(&method.reply)[0] } else { method.reply.ty }
    }

    pub fn doc_of(&self, method: &Method) -> &str {
        self.method_docs.get(method.name).map_or("", String::as_str)
    }

    /// The structs and enums that it uses, with the names that they have in Rust.
    pub fn named_types(&self) -> Vec<(&str, &Layout)> {
        let mut named = Vec::new();
        self.types.iter().for_each(|(_, layout)| layout.add_named(&mut named));
        named
    }
}

pub struct Catalog {
    /// In the order of their names. Raw kernels are left out.
    pub services: Vec<Service>,
    /// Each struct and enum, after those that it holds, under a name of its own. `dwell.classes` gives the same names.
    pub named: Vec<(String, Layout)>,
}

impl Catalog {
    pub fn new(mut listings: Vec<Listing>) -> Result<Self> {
        listings.retain(|listing| !listing.is_raw());
        listings.sort_by(|a, b| a.name.cmp(&b.name));
        // A build for another target has the same services again.
        listings.dedup_by(|a, b| a.text == b.text);
        if let Some([twin, _]) = listings.array_windows().find(|[a, b]| a.name == b.name) {
            anyhow::bail!("two modules have a service `{}`; name one module's file", twin.name);
        }
        let read = |listing: Listing| {
            let name = listing.name.clone();
            Service::new(listing).with_context(|| format!("cannot declare `{name}`"))
        };
        let services = listings.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        let mut named = Vec::<(String, Layout)>::new();
        for (name, layout) in services.iter().flat_map(Service::named_types) {
            if named.iter().all(|(_, known)| known != layout) {
                let is_free = |name: &String| {
                    named.iter().all(|(known, _)| known != name) && services.iter().all(|own| own.listing.name != *name)
                };
                let mut candidates =
                    [name.to_owned()].into_iter().chain((2..).map(|number| format!("{name}_{number}")));
                named.push((candidates.find(is_free).expect("the numbers have no end"), layout.clone()));
            }
        }
        Ok(Self { services, named })
    }

    /// The name of a struct or an enum.
    pub fn name_of(&self, layout: &Layout) -> Option<&str> {
        self.named.iter().find(|(_, known)| known == layout).map(|(name, _)| name.as_str())
    }
}
