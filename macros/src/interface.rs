//! Writes the part of a manifest that is for other languages: doc comments, and the layout of each type.

use std::collections::BTreeSet;

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Type, ext::IdentExt};

use crate::describe::layout_of;
use crate::generics::ParsedKernel;
use crate::model::ParsedService;
use crate::syntax::{doc_text, spelling};

/// The expression for the interface. `types` is that for the list of spellings and layouts.
pub fn generate(service: &ParsedService, types: TokenStream) -> TokenStream {
    let docs = service.handlers.iter().map(|handler| (handler.name.unraw().to_string(), doc_text(&handler.docs)));
    let docs = docs.filter(|(_, doc)| !doc.is_empty()).map(|(name, doc)| quote!((#name, #doc)));
    quote! {
        ::dwell_gpu::__private::Interface {
            doc: <Self as ::dwell_gpu::State>::DOC,
            method_docs: &[#(#docs),*],
            types: #types,
            state: <Self as ::dwell_gpu::State>::FIELDS,
        }
    }
}

/// The expression for a kernel's spellings and layouts. A generic service's needs its [`projections`] in scope.
pub fn layouts(service: &ParsedService, kernel: &ParsedKernel) -> TokenStream {
    let entries = travelling(service).into_iter().enumerate().map(|(index, ty)| {
        let spelling = kernel.spelling(ty);
        let layout = match service.is_generic() {
            true => layout_of(quote!(<Self as __Travelling<#index>>::Type)),
            false => layout_of(ty),
        };
        quote!((#spelling, #layout))
    });
    quote!(const { &[#(#entries),*] })
}

/// Items through which an instance of a generic service can name each type that travels. A layout is found only for a
/// concrete type, and putting the arguments into the tokens would break a path such as `T::Item`.
pub fn projections(service: &ParsedService) -> TokenStream {
    let implementations = travelling(service).into_iter().enumerate().map(|(index, ty)| {
        let head = service.implement(quote!(__Travelling<#index>));
        quote!(#head { type Type = #ty; })
    });
    quote! {
        #[allow(dead_code)]
        trait __Travelling<const INDEX: usize> {
            type Type;
        }

        #(#implementations)*
    }
}

/// Each type that travels, once. The two sides of a `Result` or a callback count as types of their own.
fn travelling(service: &ParsedService) -> Vec<&Type> {
    let mut types = Vec::from_iter(service.event());
    for handler in &service.handlers {
        for argument in &handler.arguments {
            types.extend(argument.callback().map_or(vec![&argument.ty], Vec::from));
        }
        types.extend(handler.result.as_ref().map_or(std::slice::from_ref(&handler.reply), |sides| sides));
    }
    let mut seen = BTreeSet::new();
    types.retain(|ty| seen.insert(spelling(ty)));
    types
}
