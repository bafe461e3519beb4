//! Reads children and keyed methods, and writes what runs them and flows.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::{Attribute, Expr, FnArg, Ident, ImplItem, ImplItemFn, Meta, Pat, Result, ReturnType, Type, parse_quote};

use crate::parse::{Handler, Kind, Service, is_named, refuse, require_safe, ungrouped};

pub struct Child {
    pub name: Ident,
    has_state: bool,
    /// What it takes before its own arguments, from `block` and `part`.
    context: TokenStream,
    arguments: Vec<(Ident, Type)>,
    result: Type,
    /// Whether the function returns a `Result` for `result` to wrap.
    wraps: bool,
    combine: TokenStream,
}

impl Child {
    /// The function that gives what combines two results.
    fn combiner(&self) -> Ident {
        format_ident!("__combine_{}", self.name)
    }

    /// That function. It is safe and stands alone, so the user's expression can use neither `unsafe` nor the caller's locals.
    pub fn combiner_item(&self) -> ImplItem {
        let (name, Self { result, combine, .. }) = (self.combiner(), self);
        parse_quote! {
            #[inline(always)]
            #[allow(clippy::all)]
            fn #name() -> impl ::core::ops::Fn(#result, #result) -> #result {
                #combine
            }
        }
    }
}

pub fn take_attribute(function: &mut ImplItemFn, name: &str) -> Option<Attribute> {
    let place = function.attrs.iter().position(|attribute| attribute.path().is_ident(name))?;
    Some(function.attrs.remove(place))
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

pub fn child(function: &ImplItemFn, attribute: &Attribute) -> Result<Child> {
    let (signature, mut arguments) = (&function.sig, inputs(function));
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
    let (name, has_state) = (signature.ident.clone(), signature.receiver().is_some());
    Ok(Child {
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
pub fn keyed(function: &ImplItemFn, handler: &mut Handler, children: &mut Vec<Child>) -> Result<ImplItem> {
    let plain =
        handler.arguments.iter().all(|argument| matches!(argument.kind, Kind::Value | Kind::Read | Kind::Share));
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
    let (name, result, flow) = (handler.name.clone(), handler.reply.clone(), format_ident!("__keyed_{}", handler.name));
    let arguments = inputs(function).split_off(handler.takes_block.into());
    let (names, kinds): (Vec<_>, Vec<_>) = handler.arguments.iter().map(|a| (&a.name, (a.kind, &a.ty))).unzip();
    let types = kinds.into_iter().map(|(kind, ty)| match kind {
        Kind::Read => quote!(::dwell_gpu::Slice<'_, #ty>),
        Kind::Share => quote!(::dwell_gpu::Cells<'_, #ty>),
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
    children.push(Child {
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

/// The type whose methods describe children.
pub fn children(service: &Service) -> TokenStream {
    if service.children.is_empty() {
        return quote!();
    }
    let (name, children) = (&service.name, format_ident!("{}Children", service.name));
    let methods = service.children.iter().zip(0u16..).map(|(child, number)| {
        let Child { name: method, has_state, result, .. } = child;
        let (names, types): (Vec<_>, Vec<_>) =
            child.arguments.iter().map(|(name, ty)| (name, with_lifetime(ty))).unzip();
        let (all_types, all_names) = (list(&types), list(&names));
        quote! {
            #[inline(always)]
            fn #method<'a>(self, #(#names: #types),*) -> ::dwell_gpu::Child<#name, #all_types, #result, { !#has_state }>
            where
                #(#types: ::dwell_gpu::Portable,)*
            {
                unsafe { ::dwell_gpu::Child::new(#number, #all_names) }
            }
        }
    });
    quote! {
        #[doc(hidden)]
        #[derive(Default)]
        pub struct #children;

        #[allow(dead_code, clippy::all)]
        impl #children { #(#methods)* }

        impl ::dwell_gpu::Parent for #name {
            type Children = #children;
        }
    }
}

/// Arguments, their types or their patterns, as a list that `Arguments` is implemented for.
fn list(items: impl IntoIterator<Item: ToTokens>) -> TokenStream {
    items.into_iter().fold(quote!(()), |earlier, last| quote!((#earlier, #last)))
}

/// Gives a `Slice` or `Cells` the lifetime `'a`, whichever the source has or leaves out.
fn with_lifetime(ty: &Type) -> Type {
    let mut ty = ungrouped(ty).clone();
    if (is_named(&ty, "Slice") || is_named(&ty, "Cells"))
        && let Type::Path(path) = &mut ty
        && let Some(syn::PathArguments::AngleBracketed(generics)) =
            path.path.segments.last_mut().map(|last| &mut last.arguments)
    {
        let element = generics.args.last().cloned();
        generics.args = parse_quote!('a, #element);
    }
    ty
}

/// The items of the `Service` implementation that run flows and children. `polls` has an arm for each flow.
pub fn hooks(service: &Service, entry: &str, polls: &[TokenStream]) -> TokenStream {
    let numbered = || service.children.iter().zip(0u32..);
    let runs = numbered().map(|(child, number)| {
        let (Child { name, has_state, context, arguments, result, wraps, .. }, combiner) = (child, child.combiner());
        let locals = Vec::from_iter((0..arguments.len()).map(|i| format_ident!("argument_{i}")));
        // A buffer gets the share's lifetime, so a child that asks for a longer one does not compile.
        let types = arguments.iter().map(|(_, ty)| with_lifetime(ty));
        let (pattern, state) = if *has_state { (quote!(Some(state)), quote!(state,)) } else { (quote!(_), quote!()) };
        let (types, all, call) = (list(types), list(&locals), quote!(Self::#name(#state #context #(#locals),*)));
        let call = if *wraps { quote!(<#result>::new(#call)) } else { call };
        quote!((#number, #pattern) => share.run::<#types, #result>(block, |block, part, #all| #call, Self::#combiner()),)
    });
    let gathers = numbered().map(|(child, number)| {
        let (result, combiner) = (&child.result, child.combiner());
        quote!(#number if ::core::mem::size_of::<#result>() > 0 => gather.with::<#result>(Self::#combiner()),)
    });
    let name = &service.name;
    let grid = (service.options.grid_lanes > 0).then(|| {
        quote! {
            #[inline(always)]
            fn grid_entry() -> ::core::option::Option<::dwell_gpu::__private::GridEntry> {
                ::core::option::Option::Some(::dwell_gpu::__grid_entry!(#name, #entry))
            }
        }
    });
    let inlining = crate::parse::inlining();
    let attributes = quote!(#(#inlining)* #[allow(unused, clippy::all)]);
    let lists = service.children.iter().map(|child| list(child.arguments.iter().map(|(_, ty)| ty)));
    quote! {
        const TASK_WORDS: usize =
            ::dwell_gpu::__private::task_words(&[#(<#lists as ::dwell_gpu::__private::Arguments>::BYTES),*]);

        #attributes
        unsafe fn poll_flow(&self, turn: ::dwell_gpu::__private::Turn<'_>) {
            unsafe { match turn.method() { #(#polls)* _ => {} } }
        }

        #attributes
        unsafe fn run_child<'a>(
            state: ::core::option::Option<&mut Self>,
            block: &mut ::dwell_gpu::Block,
            share: ::dwell_gpu::__private::Share<'a>,
        ) {
            unsafe { match (share.child(), state) { #(#runs)* _ => ::core::panic!("no such child") } }
        }

        #attributes
        unsafe fn gather(gather: ::dwell_gpu::__private::Gather) {
            unsafe { match gather.child() { #(#gathers)* _ => {} } }
        }

        #grid
    }
}
