//! Reads the type that a service's `impl` block is for, and matches its parameters with each instance's arguments.

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::{ToTokens, format_ident};
use syn::{GenericArgument, GenericParam, Ident, ItemImpl, PathArguments, Result, Type, parse_quote};

use crate::options::NamedInstance;
use crate::syntax::{refuse, spelling, ungrouped};

/// What becomes one kernel: a plain service, or one instance of a generic one.
pub struct ParsedKernel {
    /// The name of the type, or of the instance's alias.
    pub name: Ident,
    /// Each parameter of the `impl` block, and what this instance has in its place.
    pub arguments: Vec<(GenericParam, GenericArgument)>,
}

impl ParsedKernel {
    /// A type as this kernel's manifest spells it, which is with the arguments in place of the parameters.
    pub fn spelling(&self, ty: &Type) -> String {
        spelling(&self.substitute(ty.to_token_stream())).replace("::dwell_gpu::__private::Fallible", "Result")
    }

    fn substitute(&self, tokens: TokenStream) -> TokenStream {
        let mut result = TokenStream::new();
        // After `::`, a name is that of an item and not of a parameter.
        let mut is_in_path = false;
        for token in tokens {
            let is_colon = matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':');
            match &token {
                TokenTree::Group(group) => {
                    Group::new(group.delimiter(), self.substitute(group.stream())).to_tokens(&mut result);
                }
                TokenTree::Ident(name) if !is_in_path => {
                    let argument = self.arguments.iter().find(|(parameter, _)| name_of(parameter) == name);
                    result.extend(argument.map_or(name.to_token_stream(), |(_, argument)| argument.to_token_stream()));
                }
                other => other.to_tokens(&mut result),
            }
            is_in_path = is_colon;
        }
        result
    }
}

/// The name of the block's type, and its kernels.
///
/// A generic block gains the bound `Self: Instance`, since only then is `Self` a service, as flows and children need.
pub fn kernels(item: &mut ItemImpl, instances: &[NamedInstance]) -> Result<(Ident, Vec<ParsedKernel>)> {
    let Some((name, own)) = split(&item.self_ty).filter(|(name, _)| name.to_string().is_ascii()) else {
        return refuse(&item.self_ty, "a service's kernel is named after its type, so that needs a plain ASCII name");
    };
    if let Some(lifetime) = item.generics.lifetimes().next() {
        return refuse(lifetime, "a service outlives its caller, so it can have no lifetime parameter");
    }
    if item.generics.params.is_empty() {
        return match (instances.first(), own.first()) {
            (None, None) => Ok((name.clone(), vec![ParsedKernel { name, arguments: Vec::new() }])),
            (Some(instance), _) => refuse(&instance.name, "only an `impl` block with parameters has `instances`"),
            (_, Some(_)) => refuse(
                &item.self_ty,
                &format!("make the `impl` block generic, and list this type: `instances(Name = {name}<..>)`"),
            ),
        };
    }
    if instances.is_empty() {
        let message = format!("a generic service needs a name for each of its kernels: `instances(Name = {name}<..>)`");
        return refuse(&item.generics, &message);
    }
    let place = |parameter: &GenericParam| {
        let place = own.iter().position(|argument| name_of(parameter) == &spelling(argument));
        place.map_or_else(|| refuse(parameter, &format!("each parameter must itself be an argument of `{name}`")), Ok)
    };
    let places = item.generics.params.iter().map(place).collect::<Result<Vec<_>>>()?;
    let kernel = |instance: &NamedInstance| {
        if !instance.name.to_string().is_ascii() {
            return refuse(&instance.name, "an instance's kernel is named after it, so it needs an ASCII name");
        }
        let Some((_, given)) = split(&instance.ty).filter(|(of, given)| *of == name && given.len() == own.len()) else {
            let message = format!("expected `{}`, with a value or a type for each parameter", written(&name, &own));
            return refuse(&instance.ty, &message);
        };
        let arguments = item.generics.params.iter().cloned().zip(places.iter().map(|&place| given[place].clone()));
        Ok(ParsedKernel { name: instance.name.clone(), arguments: arguments.collect() })
    };
    let kernels = instances.iter().map(kernel).collect::<Result<_>>()?;
    let ty = &item.self_ty;
    item.generics.make_where_clause().predicates.push(parse_quote!(#ty: ::dwell_gpu::Instance));
    Ok((name, kernels))
}

/// A name for a type parameter of generated code. A parameter hides any type of its name, so this is none that a user would choose.
pub fn hidden_parameter(name: &str) -> Ident {
    format_ident!("__{name}")
}

fn name_of(parameter: &GenericParam) -> &Ident {
    match parameter {
        GenericParam::Lifetime(parameter) => &parameter.lifetime.ident,
        GenericParam::Type(parameter) => &parameter.ident,
        GenericParam::Const(parameter) => &parameter.ident,
    }
}

/// The two parts of `Name<A, B>`, or of `Name`.
fn split(ty: &Type) -> Option<(Ident, Vec<GenericArgument>)> {
    let Type::Path(ty) = ungrouped(ty) else { return None };
    let is_plain = ty.qself.is_none() && ty.path.leading_colon.is_none() && ty.path.segments.len() == 1;
    let segment = ty.path.segments.first().filter(|_| is_plain)?;
    match &segment.arguments {
        PathArguments::None => Some((segment.ident.clone(), Vec::new())),
        PathArguments::AngleBracketed(list) => Some((segment.ident.clone(), list.args.iter().cloned().collect())),
        PathArguments::Parenthesized(_) => None,
    }
}

fn written(name: &Ident, arguments: &[GenericArgument]) -> String {
    format!("{name}<{}>", Vec::from_iter(arguments.iter().map(spelling)).join(", "))
}
