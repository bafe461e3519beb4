//! Reads children and keyed methods.

use quote::{format_ident, quote};
use syn::{
    Attribute, Expr, FnArg, Ident, ImplItem, ImplItemFn, ItemImpl, Meta, Pat, Result, ReturnType, Type, parse_quote,
};

use crate::model::{ArgumentKind, Handler, ParsedChild};
use crate::syntax::{is_named, refuse, require_safe};

pub fn take_attribute(function: &mut ImplItemFn, name: &str) -> Option<Attribute> {
    let place = function.attrs.iter().position(|attribute| attribute.path().is_ident(name))?;
    Some(function.attrs.remove(place))
}

/// Removes what is left of `#[child]` and `#[keyed]` after an error, or rustc would report each as unknown.
pub fn remove_attributes(item: &mut ItemImpl) {
    for function in &mut item.items {
        if let ImplItem::Fn(function) = function {
            function.attrs.retain(|attribute| !["child", "keyed"].iter().any(|name| attribute.path().is_ident(name)));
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

pub fn child(function: &ImplItemFn, attribute: &Attribute) -> Result<ParsedChild> {
    let signature = &function.sig;
    let mut arguments = inputs(function);
    require_safe(signature, "a child")?;
    if signature.asyncness.is_some() || !arguments.get(1).is_some_and(|(_, ty)| is_named(ty, "Part")) {
        return refuse(signature, "a child is `fn name([&mut self,] block: &mut Block, part: Part, ..)`");
    }
    let mut combine = None;
    if !matches!(attribute.meta, Meta::Path(_)) {
        attribute.parse_nested_meta(|option| {
            let path = &option.path;
            combine = Some(match path.get_ident().map(Ident::to_string).unwrap_or_default().as_str() {
                "sum" | "min" | "max" => quote!(::dwell_gpu::__private::#path),
                "reduce" => option.value()?.parse::<Expr>().map(|function| quote!(#function))?,
                _ => return Err(option.error("expected `sum`, `min`, `max` or `reduce = FUNCTION`")),
            });
            Ok(())
        })?;
    }
    let (result, combine) = match (&signature.output, combine) {
        (ReturnType::Default, None) => (parse_quote!(()), quote!(|(), ()| ())),
        (ReturnType::Type(_, ty), Some(combine)) => ((**ty).clone(), combine),
        _ => {
            return refuse(
                attribute,
                "a child has a result exactly if it says how to combine them, as in `#[child(sum)]`",
            );
        }
    };
    let name = signature.ident.clone();
    let has_state = signature.receiver().is_some();
    Ok(ParsedChild {
        name,
        has_state,
        context: quote!(block, part,),
        arguments: arguments.split_off(2),
        result,
        wraps: false,
        combine,
    })
}

/// A keyed method is a child, and a flow that runs it on the key's worker. This gives the flow.
pub fn keyed(function: &ImplItemFn, handler: &mut Handler, children: &mut Vec<ParsedChild>) -> Result<ImplItem> {
    let plain = handler
        .arguments
        .iter()
        .all(|argument| matches!(argument.kind, ArgumentKind::Value | ArgumentKind::Read | ArgumentKind::Share));
    let special = handler.flow.is_some() || handler.per_lane || handler.replies_early || handler.returns_buffer;
    if special
        || handler.events.is_some()
        || !plain
        || !handler.arguments.first().is_some_and(|key| is_named(&key.ty, "u64"))
    {
        return refuse(
            &function.sig,
            "a keyed method takes `&mut self`, a block if it likes, a `u64` key, then values, `Slice<T>` or `Cells<T>`",
        );
    }
    let name = handler.name.clone();
    let result = handler.reply.clone();
    let flow = format_ident!("__keyed_{}", handler.name);
    let arguments = inputs(function).split_off(handler.takes_block.into());
    let (names, kinds): (Vec<_>, Vec<_>) = handler.arguments.iter().map(|a| (&a.name, (a.kind, &a.ty))).unzip();
    let types = kinds.into_iter().map(|(kind, ty)| match kind {
        ArgumentKind::Read => quote!(::dwell_gpu::Slice<'_, #ty>),
        ArgumentKind::Share => quote!(::dwell_gpu::Cells<'_, #ty>),
        _ => quote!(#ty),
    });
    let key = names[0];
    let glue = parse_quote! {
        #[inline(always)]
        async fn #flow(flow: ::dwell_gpu::Flow<'_, Self>, #(#names: #types),*) -> #result {
            flow.run(<Self as ::dwell_gpu::Parent>::child().#name(#(#names),*).keyed(#key)).await
        }
    };
    let context = if handler.takes_block { quote!(block,) } else { quote!() };
    children.push(ParsedChild {
        name,
        has_state: true,
        context,
        arguments,
        result,
        wraps: handler.result.is_some(),
        combine: quote!(|only, _| only),
    });
    handler.flow = Some(flow);
    Ok(glue)
}
