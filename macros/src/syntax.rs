//! Small questions about Rust's syntax, and errors at a place in it.

use quote::ToTokens;
use syn::{
    Attribute, Error, Expr, ExprLit, GenericArgument, Lit, PathArguments, Result, Safety, Signature, Type, parse_quote,
};

pub fn refuse<T>(tokens: impl ToTokens, message: &str) -> Result<T> {
    Err(Error::new_spanned(tokens, message))
}

/// Generated code calls `what` inside `unsafe`, with values from a safe caller, so nobody would meet its requirements.
pub fn require_safe(signature: &Signature, what: &str) -> Result<()> {
    match signature.safety {
        Safety::Unsafe(_) => {
            refuse(signature, &format!("{what} is a safe Rust `fn`; put an `unsafe` block in its body"))
        }
        _ => Ok(()),
    }
}

/// On a GPU the user's functions are inlined, which keeps the state in registers. On the simulator each has a frame of
/// its own, so that a large local overflows the stack in that function, and not before the kernel has started.
pub fn inlining() -> [Attribute; 2] {
    [
        parse_quote!(#[cfg_attr(target_os = "cuda", inline(always))]),
        parse_quote!(#[cfg_attr(not(target_os = "cuda"), inline(never))]),
    ]
}

/// A type that came through `macro_rules!` is wrapped in an invisible group.
pub fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungrouped(&group.elem),
        _ => ty,
    }
}

pub fn is_named(ty: &Type, name: &str) -> bool {
    matches!(ungrouped(ty), Type::Path(ty) if ty.path.segments.last().is_some_and(|last| last.ident == name))
}

/// Whether a type is written with a lifetime, which tells dwell's `Sender` from a value of the user's that has that name.
pub fn has_lifetime(ty: &Type) -> bool {
    spelling(ty).contains('\'')
}

/// The `T` of `wrapper<T>`.
pub fn wrapped(ty: &Type, wrapper: &str) -> Option<Type> {
    parameters(ty, wrapper)?.into_iter().next()
}

/// The types in the brackets of `wrapper<..>`.
pub fn parameters(ty: &Type, wrapper: &str) -> Option<Vec<Type>> {
    let Type::Path(ty) = ungrouped(ty) else { return None };
    let last = ty.path.segments.last().filter(|last| last.ident == wrapper)?;
    let PathArguments::AngleBracketed(generics) = &last.arguments else { return None };
    let types = generics.args.iter().filter_map(|argument| match argument {
        GenericArgument::Type(ty) => Some(ty.clone()),
        _ => None,
    });
    Some(types.collect())
}

/// A type as the manifest spells it.
pub fn spelling(ty: &impl ToTokens) -> String {
    ty.to_token_stream().to_string().split_whitespace().collect()
}

/// The text of a doc comment. A part that a macro gives, as `include_str!` does, is left out.
pub fn doc_text(attributes: &[Attribute]) -> String {
    let docs = attributes.iter().filter(|attribute| attribute.path().is_ident("doc"));
    let lines = docs.filter_map(|doc| match &doc.meta.require_name_value().ok()?.value {
        Expr::Lit(ExprLit { lit: Lit::Str(line), .. }) => Some(line.value()),
        _ => None,
    });
    let lines = Vec::from_iter(lines.map(|line| line.strip_prefix(' ').unwrap_or(&line).to_owned()));
    lines.join("\n").trim().to_owned()
}
