//! Writes the typed client, and its two companions for pipelined use.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::Ident;

use crate::generics::hidden_parameter;
use crate::model::{ArgumentKind, Handler, ParsedArgument, ParsedService};

pub fn generate(service: &ParsedService) -> TokenStream {
    let [client, requests, maps] = service.client_names();
    let ParsedService { name, ty, generics, .. } = service;
    let link = hidden_parameter("Link");
    let outcome = hidden_parameter("Outcome");
    // The transport's service fixes the user's parameters, so the client's type needs none of them.
    let parameters = generics.params.iter();
    let parameters = quote!(<#link: ::dwell_gpu::__private::Transport<Service = #ty>, #(#parameters),*>);
    let bounds = &generics.where_clause;
    let client_doc = format!("Calls a running `{name}`. It dereferences to the handle that controls the service.");
    let requests_doc = format!("Makes requests to `{name}`, to submit or await. A client's `request()` gives it.");
    let maps_doc =
        format!("Calls `{name}` once for each of many items. A client's `map()` or `map_chunks()` gives it.");
    let handlers =
        || service.handlers.iter().enumerate().map(|(index, handler)| (service.listed(index), index, handler));
    let (calls, makes): (Vec<_>, Vec<_>) = handlers().map(|method| call_and_request(&link, method)).unzip();
    let mappable = handlers().filter(|(.., handler)| handler.is_mappable());
    let (collecting, chunked): (Vec<_>, Vec<_>) =
        mappable.map(|method| map_and_map_chunks(&link, &outcome, method)).unzip();
    let allow = quote!(#[allow(missing_docs, dead_code, private_interfaces, private_bounds, clippy::all)]);
    quote! {
        #[doc = #client_doc]
        #[derive(Clone, Debug)]
        pub struct #client<T>(T);

        #[doc = #requests_doc]
        #allow
        pub struct #requests<'a, T>(&'a T);

        #[doc = #maps_doc]
        #allow
        pub struct #maps<'a, T, const IN_CHUNKS: bool = false>(&'a T);

        impl<T> ::core::ops::Deref for #client<T> {
            type Target = T;

            fn deref(&self) -> &T {
                &self.0
            }
        }

        #allow
        impl #parameters #client<#link> #bounds { #(#calls)* }

        #allow
        impl #parameters #requests<'_, #link> #bounds { #(#makes)* }

        #allow
        impl #parameters #maps<'_, #link> #bounds { #(#collecting)* }

        #allow
        impl #parameters #maps<'_, #link, true> #bounds { #(#chunked)* }
    }
}

fn route(listed: &TokenStream, index: usize) -> TokenStream {
    let number = index as u16;
    quote!(::dwell_gpu::__private::Route(#number, const { &#listed }))
}

/// What the client gets from a handler that returns no buffer.
fn returned(Handler { reply, result, .. }: &Handler) -> TokenStream {
    result.as_ref().map_or(quote!(#reply), |[value, error]| quote!(::core::result::Result<#value, #error>))
}

fn call_and_request(
    link: &Ident,
    (listed, index, handler): (TokenStream, usize, &Handler),
) -> (TokenStream, TokenStream) {
    let Handler { name, docs, reply, .. } = handler;
    let route = route(&listed, index);
    let passed = handler.arguments.iter().filter(|argument| argument.kind != ArgumentKind::Stream);
    let parameters = passed.map(|argument @ ParsedArgument { name, kind, ty }| match kind {
        ArgumentKind::Value | ArgumentKind::Stream => quote!(#name: #ty),
        ArgumentKind::Reference => quote!(#name: &#ty),
        ArgumentKind::Slice => quote!(#name: &[#ty]),
        ArgumentKind::Read => quote!(#name: &#link::Buffer<#ty>),
        ArgumentKind::Write => quote!(#name: &mut #link::Buffer<#ty>),
        ArgumentKind::Keep => quote!(#name: #link::Buffer<#ty>),
        ArgumentKind::Share => quote!(#name: &#link::Cells<#ty>),
        ArgumentKind::Callback => {
            let (question, answer) = argument.callback().map(|[question, answer]| (question, answer)).unzip();
            quote!(#name: impl FnMut(#question) -> ::core::result::Result<#answer, u32>)
        }
    });
    let arguments = handler.arguments.iter().map(|ParsedArgument { name, kind, ty }| match kind {
        ArgumentKind::Value => quote!(Inline(::dwell_gpu::__private::bytes_of::<#ty>(&#name))),
        ArgumentKind::Reference => quote!(Inline(::dwell_gpu::__private::bytes_of::<#ty>(#name))),
        ArgumentKind::Slice => quote!(Inline(::dwell_gpu::__private::bytes_of_slice::<#ty>(#name))),
        ArgumentKind::Read
        | ArgumentKind::Write
        | ArgumentKind::Keep
        | ArgumentKind::Share
        | ArgumentKind::Callback
        | ArgumentKind::Stream => {
            quote!(Buffer(::core::convert::AsRef::as_ref(&#name)))
        }
    });
    let arguments = quote!(#route, &[#(::dwell_gpu::__private::Argument::#arguments),*]);
    let (reply, request) = match &handler.result {
        _ if handler.returns_buffer => (quote!(#link::Buffer<#reply>), quote!(request_buffer::<#reply>)),
        Some(_) => (returned(handler), quote!(request_result)),
        None => (quote!(#reply), quote!(request)),
    };
    let request = quote!(unsafe { self.0.#request(#arguments) });
    let call = quote!(unsafe { self.0.call(#arguments) });
    let call = match &handler.result {
        _ if handler.returns_buffer || handler.has(ArgumentKind::Keep) => quote!(#link::finish(#request)),
        Some(_) => quote!(#call.and_then(#link::open)),
        None => call,
    };
    let head = quote!(#(#docs)* #[inline] pub fn #name(&self, #(#parameters),*));
    if handler.has(ArgumentKind::Callback) {
        // The closures run on the caller, so there is no form with a ticket.
        let closures =
            Vec::from_iter(handler.arguments.iter().filter(|a| a.kind == ArgumentKind::Callback).map(|a| &a.name));
        let body = quote!(#(let #closures = self.0.callback(#closures)?;)* #link::finish_with(#request, &mut [#(#closures),*]));
        return (quote!(#head -> ::core::result::Result<#reply, #link::Error> { #body }), quote!());
    }
    if let Some(ParsedArgument { name, ty, .. }) = handler.arguments.iter().find(|a| a.kind == ArgumentKind::Stream) {
        // A stream is its own ticket.
        let body = quote!(let #name = self.0.ring::<#ty>()?; #link::stream(#request, #name));
        return (quote!(#head -> ::core::result::Result<#link::Stream<#ty, #reply>, #link::Error> { #body }), quote!());
    }
    (
        quote!(#head -> ::core::result::Result<#reply, #link::Error> { #call }),
        quote!(#head -> #link::Request<#reply> { #request }),
    )
}

/// An item is the one argument, or a tuple of them.
fn map_and_map_chunks(
    link: &Ident,
    outcome: &Ident,
    (listed, index, handler): (TokenStream, usize, &Handler),
) -> (TokenStream, TokenStream) {
    let Handler { name, docs, .. } = handler;
    let route = route(&listed, index);
    let reply = returned(handler);
    let (types, places): (Vec<_>, Vec<_>) = handler.arguments.iter().zip(0usize..).map(|(a, i)| (&a.ty, i)).unzip();
    let locals: Vec<_> = places.iter().map(|i| format_ident!("argument_{i}")).collect();
    let head = quote!(#(#docs)* #[inline] #[allow(unused_parens, unused_variables)] pub fn #name);
    let items = quote!(items: impl ::core::iter::IntoIterator<Item: ::core::borrow::Borrow<(#(#types),*)>>);
    let arguments = quote! {
        #route, const { #listed.stride() }, items.into_iter(), |item, request| {
            let (#(#locals),*) = ::core::borrow::Borrow::<(#(#types),*)>::borrow(&item);
            #(::dwell_gpu::__private::put::<#types>(request, const { #listed.offset(#places) }, #locals);)*
        }
    };
    let (open, map_chunks) = match handler.result {
        Some(_) => (quote!(.and_then(#link::open_all)), quote!(map_result_chunks)),
        None => (quote!(), quote!(map_chunks)),
    };
    let collecting = quote! {
        #head(&self, #items) -> ::core::result::Result<#link::List<#reply>, #link::Error> {
            unsafe { self.0.map(#arguments) #open }
        }
    };
    let chunked = quote! {
        #head<#outcome: ::dwell_gpu::__private::ChunkOutcome>(
            &self,
            #items,
            on_replies: impl ::core::ops::FnMut(&[#reply]) -> #outcome,
        ) -> ::core::result::Result<#outcome, #link::Error> {
            unsafe { self.0.#map_chunks(#arguments, on_replies) }
        }
    };
    (collecting, chunked)
}
