//! Writes what describes and runs children, and what polls flows.

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::{Type, parse_quote};

use crate::model::{Handler, ParsedArgument, ParsedChild, ParsedService};
use crate::syntax::{inlining, is_named, ungrouped};

/// The type whose methods describe children.
pub fn children(service: &ParsedService) -> TokenStream {
    if service.children.is_empty() {
        return quote!();
    }
    let ty = &service.ty;
    let (parameters, _, bounds) = service.generics.split_for_impl();
    let parent = service.implement(quote!(::dwell_gpu::Parent));
    let children = format_ident!("{}Children", service.name);
    let methods = service.children.iter().zip(0u16..).map(|(child, number)| {
        let ParsedChild { name: method, has_state, is_team, result, .. } = child;
        let is_anywhere = !has_state && !is_team;
        let team = is_team.then(|| quote!(.team()));
        let (names, types): (Vec<_>, Vec<_>) =
            child.arguments.iter().map(|(name, ty)| (name, with_lifetime(ty))).unzip();
        let all_types = list(&types);
        let all_names = list(&names);
        quote! {
            #[inline(always)]
            fn #method<'a>(self, #(#names: #types),*) -> ::dwell_gpu::Child<#ty, #all_types, #result, #is_anywhere>
            where
                #(#types: ::dwell_gpu::Portable,)*
            {
                unsafe { ::dwell_gpu::Child::new(#number, #all_names) }#team
            }
        }
    });
    quote! {
        #[doc(hidden)]
        pub struct #children<S>(::core::marker::PhantomData<fn() -> S>);

        impl<S> ::core::default::Default for #children<S> {
            #[inline(always)]
            fn default() -> Self {
                Self(::core::marker::PhantomData)
            }
        }

        #[allow(dead_code, clippy::all)]
        impl #parameters #children<#ty> #bounds { #(#methods)* }

        #parent {
            type Children = #children<Self>;
        }
    }
}

/// Arguments, their types or their patterns, as a list that `Arguments` is implemented for.
fn list(items: impl IntoIterator<Item: ToTokens>) -> TokenStream {
    items.into_iter().fold(quote!(()), |earlier, last| quote!((#earlier, #last)))
}

/// Gives a type the lifetime `'a` in place of each that it has. A `Slice` or `Cells` may leave its own out.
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
    Type::Verbatim(rename_lifetimes(ty.into_token_stream()))
}

fn rename_lifetimes(tokens: TokenStream) -> TokenStream {
    let mut is_lifetime = false;
    let rename = |token: TokenTree| {
        let is_apostrophe = matches!(&token, TokenTree::Punct(mark) if mark.as_char() == '\'');
        match (std::mem::replace(&mut is_lifetime, is_apostrophe), token) {
            (true, _) => format_ident!("a").into(),
            (_, TokenTree::Group(group)) => Group::new(group.delimiter(), rename_lifetimes(group.stream())).into(),
            (_, other) => other,
        }
    };
    tokens.into_iter().map(rename).collect()
}

/// The expression that measures a flow, through a closure that is never called.
fn flow_sizes(handler: &Handler) -> TokenStream {
    let name = &handler.name;
    let absent = std::iter::repeat_n(quote!(::core::panic!()), 1 + handler.arguments.len());
    let future = handler.wrap_future(quote!(Self::#name(#(#absent),*)));
    let callbacks = handler.arguments.iter().filter_map(ParsedArgument::callback);
    let callbacks = callbacks.map(|types| quote!([#(::core::mem::size_of::<#types>()),*]));
    quote!(::dwell_gpu::__private::FlowSizes::of(&|| #future, &[#(#callbacks),*]))
}

/// The implementations that poll flows and run children. `polls` has an arm for each flow.
pub fn traits(service: &ParsedService, polls: &[TokenStream]) -> TokenStream {
    let numbered = || service.children.iter().zip(0u32..);
    let runs = numbered().map(|(child, number)| {
        let ParsedChild { name, has_state, is_team, context, arguments, result, wraps, .. } = child;
        let combiner = child.combiner();
        let locals = Vec::from_iter((0..arguments.len()).map(|i| format_ident!("argument_{i}")));
        // A buffer gets the share's lifetime, so a child that asks for a longer one does not compile.
        let types = arguments.iter().map(|(_, ty)| with_lifetime(ty));
        let pattern = if *has_state || *is_team { quote!(Some(state)) } else { quote!(_) };
        let state = has_state.then(|| quote!(state,));
        let types = list(types);
        let all = list(&locals);
        let call = quote!(Self::#name(#state #context #(#locals),*));
        let call = if *wraps { quote!(<#result>::new(#call)) } else { call };
        let call = if *is_team { quote!(::dwell_gpu::__private::run_member(block, part, |block, team| #call)) } else { call };
        quote!((#number, #pattern) => share.run::<#types, #result>(block, |block, part, #all| #call, Self::#combiner()),)
    });
    let gathers = numbered().map(|(child, number)| {
        let result = &child.result;
        let combiner = child.combiner();
        quote!(#number if ::core::mem::size_of::<#result>() > 0 => gather.with::<#result>(Self::#combiner()),)
    });
    let polls_flows = service.implement(quote!(::dwell_gpu::__private::PollsFlows));
    let runs_children = service.implement(quote!(::dwell_gpu::__private::RunsChildren));
    let flow_sizes = service.handlers.iter().filter(|handler| handler.is_async()).map(flow_sizes);
    let child_sizes = service.children.iter().map(|ParsedChild { arguments, result, .. }| {
        let types = list(arguments.iter().map(|(_, ty)| ty));
        quote!(::dwell_gpu::__private::ChildSizes::of::<#types, #result>())
    });
    let inlining = inlining();
    let attributes = quote!(#(#inlining)* #[allow(unused, clippy::all)]);
    quote! {
        unsafe #polls_flows {
            #[allow(unreachable_code, clippy::all)]
            const FLOW_SIZES: &[::dwell_gpu::__private::FlowSizes] = &[#(#flow_sizes),*];

            #attributes
            unsafe fn poll_flow(&self, turn: ::dwell_gpu::__private::Turn<'_>) {
                unsafe { match turn.method() { #(#polls)* _ => {} } }
            }
        }

        unsafe #runs_children {
            const CHILD_SIZES: &[::dwell_gpu::__private::ChildSizes] = &[#(#child_sizes),*];

            #attributes
            unsafe fn run_child<'a>(
                state: ::core::option::Option<&mut Self>,
                block: &mut ::dwell_gpu::Block,
                share: ::dwell_gpu::__private::Share<'a>,
            ) {
                unsafe { match (share.child(), state) { #(#runs)* _ => ::core::panic!("no such child") } }
            }

            #attributes
            unsafe fn gather(gather: ::dwell_gpu::__private::Gather) -> bool {
                unsafe { match gather.child() { #(#gathers)* _ => gather.is_complete() } }
            }
        }
    }
}
