//! Reads children, and the methods that are one child: keyed methods and team methods.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{
    Attribute, Expr, FnArg, Ident, ImplItem, ImplItemFn, ItemImpl, Meta, Pat, Result, ReturnType, Type, parse_quote,
};

use crate::model::{ArgumentKind, Handler, ParsedArgument, ParsedChild};
use crate::syntax::{is_named, refuse, require_safe, ungrouped};

pub fn take_attribute(function: &mut ImplItemFn, name: &str) -> Option<Attribute> {
    let place = function.attrs.iter().position(|attribute| attribute.path().is_ident(name))?;
    Some(function.attrs.remove(place))
}

/// Removes what is left of `#[child]`, `#[keyed]` and `#[team]` after an error, or rustc would report each as unknown.
pub fn remove_attributes(item: &mut ItemImpl) {
    for function in &mut item.items {
        if let ImplItem::Fn(function) = function {
            function
                .attrs
                .retain(|attribute| !["child", "keyed", "team"].iter().any(|name| attribute.path().is_ident(name)));
        }
    }
}

/// The inputs other than `self`.
fn inputs(function: &ImplItemFn) -> Vec<(Ident, Type)> {
    let named = function.sig.inputs.iter().enumerate().filter_map(|(index, input)| match input {
        FnArg::Typed(input) => match &*input.pat {
            Pat::Ident(pattern) => Some((pattern.ident.clone(), (*input.ty).clone())),
            _ => Some((format_ident!("argument_{index}"), (*input.ty).clone())),
        },
        FnArg::Receiver(_) => None,
    });
    named.collect()
}

/// What is in the brackets of `#[child]` or `#[team]`.
#[derive(Default)]
struct ChildOptions {
    is_team: bool,
    combine: Option<TokenStream>,
}

fn options(attribute: &Attribute) -> Result<ChildOptions> {
    let mut options = ChildOptions::default();
    if !matches!(attribute.meta, Meta::Path(_)) {
        attribute.parse_nested_meta(|option| {
            let path = &option.path;
            match path.get_ident().map(Ident::to_string).unwrap_or_default().as_str() {
                "team" => options.is_team = true,
                "sum" | "min" | "max" => options.combine = Some(quote!(::dwell_gpu::__private::#path)),
                "reduce" => options.combine = Some(option.value()?.parse::<Expr>().map(|function| quote!(#function))?),
                _ => return Err(option.error("expected `team`, `sum`, `min`, `max` or `reduce = FUNCTION`")),
            }
            Ok(())
        })?;
    }
    Ok(options)
}

/// What combines results by keeping the first.
fn first() -> TokenStream {
    quote!(|first, _| first)
}

/// Whether a function's second input, not counting `self`, is `&mut Team`.
fn takes_team(function: &ImplItemFn) -> bool {
    let is_team = |ty| matches!(ungrouped(ty), Type::Reference(to) if is_named(&to.elem, "Team"));
    inputs(function).get(1).is_some_and(|(_, ty)| is_team(ty))
}

pub fn child(function: &ImplItemFn, attribute: &Attribute) -> Result<ParsedChild> {
    let signature = &function.sig;
    let mut arguments = inputs(function);
    require_safe(signature, "a child")?;
    let ChildOptions { is_team, combine } = options(attribute)?;
    let takes_part = arguments.get(1).is_some_and(|(_, ty)| is_named(ty, "Part"));
    if (is_team || takes_team(function)) && !(is_team && takes_team(function) && signature.asyncness.is_none()) {
        return refuse(
            signature,
            "a team is `#[child(team)] fn name([&mut self,] block: &mut Block, team: &mut Team, ..)`",
        );
    } else if !is_team && (signature.asyncness.is_some() || !takes_part) {
        return refuse(signature, "a child is `fn name([&mut self,] block: &mut Block, part: Part, ..)`");
    }
    let (result, combine) = match (&signature.output, combine) {
        (ReturnType::Default, None) => (parse_quote!(()), quote!(|(), ()| ())),
        (ReturnType::Type(_, ty), Some(combine)) => ((**ty).clone(), combine),
        (ReturnType::Type(_, ty), None) if is_team => ((**ty).clone(), first()),
        _ => {
            return refuse(
                attribute,
                "a child has a result exactly if it says how to combine them, as in `#[child(sum)]`",
            );
        }
    };
    Ok(ParsedChild {
        name: signature.ident.clone(),
        has_state: signature.receiver().is_some(),
        is_team,
        context: if is_team { quote!(block, team,) } else { quote!(block, part,) },
        arguments: arguments.split_off(2),
        result,
        wraps: false,
        combine,
    })
}

/// Whether a handler takes `&mut self`, and takes and returns only what a child can.
fn suits_child(handler: &Handler) -> bool {
    let is_portable = |kind| matches!(kind, ArgumentKind::Value | ArgumentKind::Read | ArgumentKind::Share);
    let is_special = handler.flow.is_some() || handler.per_lane || handler.replies_early || handler.returns_buffer;
    !is_special && handler.events.is_none() && handler.arguments.iter().all(|argument| is_portable(argument.kind))
}

/// A keyed method is a child, and a flow that runs it on the key's worker. This gives the flow.
pub fn keyed(function: &ImplItemFn, handler: &mut Handler, children: &mut Vec<ParsedChild>) -> Result<ImplItem> {
    let key = handler.arguments.first().filter(|key| suits_child(handler) && is_named(&key.ty, "u64"));
    let Some(key) = key.map(|key| key.name.clone()) else {
        return refuse(
            &function.sig,
            "a keyed method takes `&mut self`, a block if it likes, a `u64` key, then values, `Slice<T>` or `Cells<T>`",
        );
    };
    let context = if handler.takes_block { quote!(block,) } else { quote!() };
    let arguments = inputs(function).split_off(handler.takes_block.into());
    children.push(ParsedChild { context, arguments, ..child_of(handler) });
    Ok(flow_of(handler, quote!(.keyed(#key))))
}

const TEAM_METHOD: &str =
    "a team method takes `&mut self`, `&mut Block` and `&mut Team`, then values, `Slice<T>` or `Cells<T>`";

/// A team method as the block handler that its client sees.
pub fn without_team(function: &ImplItemFn) -> Result<ImplItemFn> {
    if function.sig.receiver().is_none() || !takes_team(function) {
        return refuse(&function.sig, TEAM_METHOD);
    }
    let mut handler = function.clone();
    let others = function.sig.inputs.iter().enumerate().filter(|&(place, _)| place != 2);
    handler.sig.inputs = others.map(|(_, input)| input.clone()).collect();
    Ok(handler)
}

/// A team method is a team, and a flow that runs it on all the workers. This gives the flow.
pub fn team_method(
    function: &ImplItemFn,
    attribute: &Attribute,
    handler: &mut Handler,
    children: &mut Vec<ParsedChild>,
) -> Result<ImplItem> {
    if !(suits_child(handler) && handler.takes_block) {
        return refuse(&function.sig, TEAM_METHOD);
    }
    let combine = options(attribute)?.combine;
    if combine.is_some() && handler.result.is_some() {
        return refuse(attribute, "a `Result` cannot be combined; leave that out, and the first member's is the reply");
    }
    children.push(ParsedChild {
        is_team: true,
        context: quote!(block, team,),
        arguments: inputs(function).split_off(2),
        combine: combine.unwrap_or_else(first),
        ..child_of(handler)
    });
    Ok(flow_of(handler, quote!()))
}

/// The child that a method is, but for its inputs.
fn child_of(handler: &Handler) -> ParsedChild {
    ParsedChild {
        name: handler.name.clone(),
        has_state: true,
        is_team: false,
        context: quote!(),
        arguments: Vec::new(),
        result: handler.reply.clone(),
        wraps: handler.result.is_some(),
        combine: first(),
    }
}

/// Gives a method the flow that runs it as a child, to which `placement` is applied. An `async fn` would hold the arguments twice.
fn flow_of(handler: &mut Handler, placement: TokenStream) -> ImplItem {
    let flow = format_ident!("__flow_of_{}", handler.name);
    handler.flow = Some(flow.clone());
    let Handler { name, reply, arguments, .. } = handler;
    let names = Vec::from_iter(arguments.iter().map(|argument| &argument.name));
    let types = arguments.iter().map(|ParsedArgument { kind, ty, .. }| match kind {
        ArgumentKind::Read => quote!(::dwell_gpu::Slice<'a, #ty>),
        ArgumentKind::Share => quote!(::dwell_gpu::Cells<'a, #ty>),
        _ => quote!(#ty),
    });
    parse_quote! {
        #[inline(always)]
        #[allow(clippy::all)]
        fn #flow<'a>(
            __flow: ::dwell_gpu::Flow<'a, Self>,
            #(#names: #types),*
        ) -> impl ::core::future::Future<Output = #reply> + 'a {
            __flow.run(<Self as ::dwell_gpu::Parent>::child().#name(#(#names),*)#placement)
        }
    }
}
