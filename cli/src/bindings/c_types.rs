//! Rust's types as C declares them.

use std::fmt::{Result, Write};

use super::catalog::{Catalog, Contents, Layout};

/// The words of C and C++ that Rust allows as names, and the names that the header's own functions use.
const RESERVED: &str = "alignas alignof and asm auto bitand bitor bool break case catch char class compl concept const continue \
    default delete do double else enum errno explicit export extern false float for friend goto if inline int linux long mutable \
    namespace new not operator or private protected public register requires restrict return short signed sizeof static struct \
    switch template this throw true try typedef typeid typename typeof union unix unsigned using virtual void volatile while xor \
    service reply replies error items ticket timeout_us expire_after_us";

pub fn identifier(name: &str) -> String {
    if RESERVED.split(' ').any(|word| word == name) { format!("{name}_") } else { name.into() }
}

pub fn write_comment(out: &mut String, indent: &str, doc: &str) -> Result {
    // A backslash at the end of a line would draw the next into the comment.
    doc.lines().try_for_each(|line| writeln!(out, "{indent}{}", format!("// {line}").trim_end_matches([' ', '\\'])))
}

/// Declares `declarator`, which is a name or a pointer such as `*name`, to be of this type.
pub fn declare(catalog: &Catalog, layout: &Layout, declarator: &str) -> String {
    let indexed = |len: usize| match declarator.starts_with('*') {
        true => format!("({declarator})[{len}]"),
        false => format!("{declarator}[{len}]"),
    };
    match (&layout.contents, catalog.name_of(layout)) {
        (_, Some(name)) => format!("{name} {declarator}"),
        (Contents::Number { name }, _) => format!("{} {declarator}", number(name)),
        (Contents::Array { len, element }, _) if layout.size > 0 => declare(catalog, element, &indexed(*len)),
        _ if declarator.starts_with('*') => format!("void {declarator}"),
        _ => format!("uint8_t {}", indexed(layout.size)),
    }
}

/// C has no standard half-precision type, so those are their bits.
fn number(name: &str) -> String {
    match (name, name.split_at_checked(1)) {
        ("f32", _) => "float".into(),
        ("f64", _) => "double".into(),
        (_, Some(("u", bits))) => format!("uint{bits}_t"),
        (_, Some(("i", bits))) => format!("int{bits}_t"),
        _ => "uint16_t".into(),
    }
}

/// The alignment that C gives what `declare` declares.
fn align_in_c(layout: &Layout) -> usize {
    if layout.innermost().contents == Contents::Bytes { 1 } else { layout.innermost().align }
}

/// Defines every struct and enum.
pub fn write_all(out: &mut String, catalog: &Catalog) -> Result {
    for (name, layout) in &catalog.named {
        writeln!(out)?;
        match &layout.contents {
            Contents::Struct { doc, .. } => {
                write_comment(out, "", doc)?;
                write_struct(out, catalog, name, layout)?;
            }
            Contents::Enum { doc, variants, .. } => {
                write_comment(out, "", doc)?;
                let is_signed = variants.iter().any(|variant| !variant.value.is_u64());
                let suffix = if is_signed { "" } else { "u" };
                writeln!(out, "typedef {suffix}int{}_t {name};", 8 * layout.size)?;
                for variant in variants {
                    write_comment(out, "", &variant.doc)?;
                    writeln!(out, "#define {name}_{} (({name}){}{suffix})", variant.name, variant.value)?;
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// A type that travels has no padding, so its fields in the order of their offsets have the right places.
fn write_struct(out: &mut String, catalog: &Catalog, name: &str, layout: &Layout) -> Result {
    let mut members = Vec::from_iter(layout.members());
    members.sort_by_key(|member| member.offset);
    let natural = members.iter().map(|member| align_in_c(&member.layout)).max().unwrap_or(1);
    let attribute = match layout.align {
        align if align < natural => format!("__attribute__((packed, aligned({align}))) "),
        align if align > natural => format!("__attribute__((aligned({align}))) "),
        _ => String::new(),
    };
    writeln!(out, "typedef struct {attribute}{name} {{")?;
    for member in members {
        write_comment(out, "    ", &member.doc)?;
        writeln!(out, "    {};", declare(catalog, &member.layout, &identifier(&member.name)))?;
    }
    writeln!(out, "}} {name};")?;
    writeln!(out, r#"static_assert(sizeof({name}) == {}, "{name} has the size that it has in Rust");"#, layout.size)
}
