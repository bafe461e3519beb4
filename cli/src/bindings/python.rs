//! The `.pyi` stub of a module whose names come from `dwell.classes`.

use std::fmt::{Result, Write};

use dwell_shared::manifest::{Field, Kind, Method};

use super::catalog::{Catalog, Contents, Layout, Member, Service};

const HEAD: &str = r#"# Written by `cargo dwell stub`. Write it again whenever a service's methods or types change.
# mypy: disable-error-code="assignment, override"
# ruff: noqa
# fmt: off

import builtins
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self, TypeAlias, TypedDict, overload

import numpy as np
from numpy.typing import NDArray

import dwell

_Int: TypeAlias = int | np.integer[Any]
_Float: TypeAlias = float | np.integer[Any] | np.floating[Any]
"#;

const KEYWORDS: &str = "False None True and as assert async await break class continue def del elif else except finally for \
                        from global if import in is lambda nonlocal not or pass raise return try while with yield";
/// The attributes of `dwell.Handle` that hide a method of the same name.
const HIDING: [&str; 4] = ["name", "device", "methods", "close"];

pub fn write(out: &mut String, catalog: &Catalog) -> Result {
    out.push_str(HEAD);
    let stub = Stub(catalog);
    catalog.named.iter().try_for_each(|(name, layout)| stub.write_type(out, name, layout))?;
    catalog.services.iter().try_for_each(|service| stub.write_service(out, service))
}

pub fn is_python_keyword(name: &str) -> bool {
    KEYWORDS.split(' ').any(|keyword| keyword == name)
}

fn identifier(name: &str) -> String {
    if is_python_keyword(name) { format!("{name}_") } else { name.into() }
}

fn write_doc(out: &mut String, indent: &str, doc: &str) -> Result {
    if doc.is_empty() {
        return Ok(());
    }
    let escaped = doc.replace('\\', r"\\").replace('"', r#"\""#);
    let lines = Vec::from_iter(escaped.lines().map(|line| format!("{indent}{line}").trim_end().to_owned()));
    writeln!(out, r#"{indent}"""{}""""#, lines.join("\n").trim_start())
}

/// The fields that a caller must give, which are all but the padding.
fn required(layout: &Layout) -> impl Iterator<Item = &Member> {
    layout.members().filter(|member| member.name.strip_prefix('_').is_none_or(|rest| rest.parse::<usize>().is_ok()))
}

/// NumPy's name for a number's type.
fn number(layout: &Layout) -> Option<String> {
    let Contents::Number { name } = &layout.contents else { return None };
    let kinds = [("u", "uint"), ("i", "int"), ("f", "float")];
    kinds.into_iter().find_map(|(letter, kind)| Some(format!("np.{kind}{}", name.strip_prefix(letter)?)))
}

fn is_float(layout: &Layout) -> bool {
    number(layout).is_some_and(|name| name.starts_with("np.float"))
}

/// The type of an array that a method gives.
fn array_of(layout: &Layout) -> String {
    format!("NDArray[{}]", number(layout.innermost()).unwrap_or("np.void".into()))
}

struct Stub<'a>(&'a Catalog);

/// Annotations.
impl Stub<'_> {
    /// What a caller can give for one value.
    fn one(&self, layout: &Layout) -> String {
        match (&layout.contents, self.0.name_of(layout)) {
            _ if number(layout).is_some() => if is_float(layout) { "_Float" } else { "_Int" }.into(),
            (Contents::Array { element, .. }, _) => self.many(element),
            (Contents::Struct { .. }, Some(name)) => format!("{name} | _{name}_fields | np.void"),
            (_, Some(name)) => name.into(),
            _ => "bytes | np.void | NDArray[Any]".into(),
        }
    }

    /// What a caller can give for any number of values.
    fn many(&self, layout: &Layout) -> String {
        let Some(scalar) = number(layout.innermost()) else {
            let list = self
                .0
                .name_of(layout.innermost())
                .map_or("bytes".into(), |_| format!("Sequence[{}] | Mapping[str, Any]", self.one(layout)));
            return format!("NDArray[Any] | {list}");
        };
        // A run of vectors such as `F32x4` can be given as a run of their numbers.
        let is_vector = layout.align > layout.innermost().align;
        let flat = if is_vector { format!(" | Sequence[{}]", self.one(layout.innermost())) } else { String::new() };
        format!("NDArray[{scalar}] | Sequence[{}]{flat}", self.one(layout))
    }

    /// What Python gets for one value.
    fn given(&self, layout: &Layout) -> String {
        match &layout.contents {
            _ if layout.size == 0 => "None".into(),
            _ if number(layout).is_some() => if is_float(layout) { "float" } else { "int" }.into(),
            Contents::Array { .. } => array_of(layout),
            _ => self.0.name_of(layout).unwrap_or("bytes").into(),
        }
    }

    fn reply(&self, service: &Service, method: &Method) -> String {
        let layout = service.layout(service.value_of(method));
        if method.reply.kind == Kind::Keep { array_of(layout) } else { self.given(layout) }
    }

    fn argument(&self, service: &Service, field: &Field) -> String {
        if field.kind == Kind::Callback {
            let [question, answer] = service.sides(field).map(|side| service.layout(side));
            let answer = if answer.size == 0 { "object".into() } else { self.one(answer) };
            return format!("Callable[[{}], {answer}]", self.given(question));
        }
        let layout = service.layout(field.ty);
        match field.kind {
            Kind::Value => self.one(layout),
            Kind::Slice => self.many(layout),
            Kind::Keep => format!("dwell.Buffer | {}", self.many(layout)),
            Kind::Read => format!("dwell.Buffer | dwell.CudaArray | {}", self.many(layout)),
            _ => format!(
                "dwell.Buffer | dwell.CudaArray | NDArray[{}]",
                number(layout.innermost()).unwrap_or("Any".into())
            ),
        }
    }

    /// What `map` takes for a value: one for each item, or one for all.
    fn column(&self, layout: &Layout) -> String {
        format!("{} | {}", self.many(layout), self.one(layout))
    }
}

/// Declarations.
impl Stub<'_> {
    fn write_type(&self, out: &mut String, name: &str, layout: &Layout) -> Result {
        match &layout.contents {
            Contents::Enum { doc, variants, .. } => {
                writeln!(out, "\nclass {name}(dwell.Variant):")?;
                write_doc(out, "    ", doc)?;
                for variant in variants {
                    let bytes = variant.value.as_i128().unwrap_or_default().to_le_bytes();
                    let escapes =
                        String::from_iter(bytes.iter().take(layout.size).map(|byte| format!(r"\x{byte:02x}")));
                    writeln!(out, r#"    {} = b"{escapes}""#, identifier(&variant.name))?;
                    write_doc(out, "    ", &variant.doc)?;
                }
                Ok(())
            }
            Contents::Struct { doc, .. } => self.write_struct(out, name, doc, layout),
            _ => Ok(()),
        }
    }

    fn write_struct(&self, out: &mut String, name: &str, doc: &str, layout: &Layout) -> Result {
        let fields =
            Vec::from_iter(required(layout).map(|own| format!("{}: {}", identifier(&own.name), self.one(&own.layout))));
        let names = String::from_iter(required(layout).map(|own| format!(r#""{}", "#, identifier(&own.name))));
        writeln!(out, "\nclass _{name}_fields(TypedDict):")?;
        writeln!(out, "    {}", if fields.is_empty() { "...".into() } else { fields.join("\n    ") })?;
        writeln!(out, "\nclass {name}(dwell.Struct):")?;
        write_doc(out, "    ", doc)?;
        writeln!(out, "    __match_args__ = ({})", names.trim_end())?;
        writeln!(out, "    def __new__(__cls, {}) -> Self: ...", fields.join(", "))?;
        // Within the class, a field hides the built-in of its name.
        let unhidden = |word: &str| {
            if layout.members().any(|own| own.name == word) && word.starts_with(char::is_lowercase) {
                format!("builtins.{word}")
            } else {
                word.into()
            }
        };
        for Member { name, doc, layout, .. } in layout.members() {
            let body = if doc.is_empty() { " ..." } else { "" };
            writeln!(out, "    @{}", unhidden("property"))?;
            writeln!(out, "    def {}(self) -> {}:{body}", identifier(name), unhidden(&self.given(layout)))?;
            write_doc(out, "        ", doc)?;
        }
        Ok(())
    }

    fn write_service(&self, out: &mut String, service: &Service) -> Result {
        let name = &service.listing.name;
        let methods = Vec::from_iter(service.methods.iter().filter(|method| !HIDING.contains(&method.name)));
        methods.iter().try_for_each(|method| self.write_method(out, service, method))?;
        writeln!(out, "\nclass {name}(dwell.Handle):")?;
        write_doc(out, "    ", &service.doc)?;
        if methods.is_empty() {
            writeln!(out, "    ...")?;
        }
        if let Some((event, _)) =
            service.listing.event().filter(|_| methods.iter().all(|method| method.name != "events"))
        {
            let parameters = r#"overflow: Literal["wait", "lose"] = "wait", *, timeout: float | None = None"#;
            let event = self.given(service.layout(event));
            writeln!(out, "    def events(self, {parameters}) -> dwell.Receiver[{event}]: ...")?;
        }
        for method in methods {
            writeln!(out, "    {}: _{name}_{}", identifier(method.name), method.name)?;
            write_doc(out, "    ", service.doc_of(method))?;
        }
        let mut types = service.named_types().into_iter().filter_map(|(_, layout)| self.0.name_of(layout));
        types.try_for_each(|name| writeln!(out, "    {name} = {name}"))
    }

    /// Writes the class of one method, which has a function for each way to call it.
    fn write_method(&self, out: &mut String, service: &Service, method: &Method) -> Result {
        writeln!(out, "\nclass _{}_{}(dwell.Method):", service.listing.name, method.name)?;
        let reply = self.reply(service, method);
        let parameters = self.parameters(service, method, |field| self.argument(service, field), Self::one);
        let mut ways = vec![
            ("def __call__", &parameters, reply.clone()),
            ("async def call_async", &parameters, reply.clone()),
            ("def submit", &parameters, format!("dwell.Ticket[{reply}]")),
            ("def try_submit", &parameters, format!("dwell.Ticket[{reply}] | None")),
        ];
        if let Some(sender) = method.arguments.iter().find(|field| field.kind == Kind::Stream) {
            ways[0].2 = format!("dwell.Stream[{}, {reply}]", self.given(service.layout(sender.ty)));
        }
        let columns;
        if method.arguments.iter().chain([&method.reply]).all(|field| field.kind == Kind::Value) {
            let value = service.layout(service.value_of(method));
            columns = self.parameters(service, method, |field| self.column(service.layout(field.ty)), Self::column);
            ways.push(("def map", &columns, if value.size == 0 { "None".into() } else { array_of(value) }));
        }
        for (head, lists, returned) in ways {
            for list in lists {
                let overload = if lists.len() > 1 { "    @overload\n" } else { "" };
                writeln!(out, "{overload}    {head}(self{list}) -> {returned}: ...")?;
            }
        }
        Ok(())
    }

    /// A method's list of parameters. If the last is a struct there is a second list, with that struct's fields as keywords.
    fn parameters(
        &self,
        service: &Service,
        method: &Method,
        of_argument: impl Fn(&Field) -> String,
        of_member: fn(&Self, &Layout) -> String,
    ) -> Vec<String> {
        let list = |fields: &[Field]| {
            String::from_iter(
                fields.iter().map(|field| format!(", {}: {}", identifier(field.name), of_argument(field))),
            )
        };
        let passed = Vec::from_iter(method.arguments.iter().copied().filter(|field| field.kind != Kind::Stream));
        let mut lists = vec![list(&passed)];
        if let [others @ .., Field { kind: Kind::Value, ty, .. }] = &passed[..] {
            let members = Vec::from_iter(required(service.layout(ty)));
            let is_shadowed = |member: &&Member| method.arguments.iter().any(|field| field.name == member.name);
            if !members.is_empty() && !members.iter().any(is_shadowed) {
                let keywords =
                    members.iter().map(|own| format!(", {}: {}", identifier(&own.name), of_member(self, &own.layout)));
                lists.push(format!("{}, *{}", list(others), String::from_iter(keywords)));
            }
        }
        lists
    }
}
