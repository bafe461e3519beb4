//! Writes the typed client.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::Ident;

use crate::parse::{Argument, Handler, Kind, Service};

pub fn name(service: &Service) -> Ident {
    format_ident!("{}Client", service.name)
}

pub fn generate(service: &Service) -> TokenStream {
    let client = name(service);
    let doc = format!("Calls a running `{}`. It dereferences to the handle that controls the service.", service.name);
    let methods = service.handlers.iter().enumerate().map(|(index, handler)| method(service, index, handler));
    quote! {
        #[doc = #doc]
        #[derive(Debug)]
        pub struct #client<T>(T);

        impl<T> ::core::ops::Deref for #client<T> {
            type Target = T;

            fn deref(&self) -> &T {
                &self.0
            }
        }

        #[allow(missing_docs, dead_code, private_interfaces, clippy::too_many_arguments)]
        impl<Link: ::dwell_gpu::__private::Transport> #client<Link> {
            #(#methods)*
        }
    }
}

fn method(service: &Service, index: usize, handler: &Handler) -> TokenStream {
    let Handler { name, docs, reply, .. } = handler;
    let parameters = handler.arguments.iter().map(|Argument { name, kind, ty }| match kind {
        Kind::Value => quote!(#name: #ty),
        Kind::Reference => quote!(#name: &#ty),
        Kind::Slice => quote!(#name: &[#ty]),
        Kind::Read => quote!(#name: &Link::Buffer<#ty>),
        Kind::Write => quote!(#name: &mut Link::Buffer<#ty>),
    });
    let arguments = handler.arguments.iter().map(|Argument { name, kind, ty }| match kind {
        Kind::Value => quote!(Inline(::dwell_gpu::__private::bytes_of::<#ty>(&#name))),
        Kind::Reference => quote!(Inline(::dwell_gpu::__private::bytes_of::<#ty>(#name))),
        Kind::Slice => quote!(Inline(::dwell_gpu::__private::bytes_of_slice::<#ty>(#name))),
        Kind::Read | Kind::Write => quote!(Buffer(::core::convert::AsRef::as_ref(&*#name))),
    });
    let (number, listed) = (index as u16, crate::device::listed(service, index));
    quote! {
        #(#docs)*
        #[inline]
        pub fn #name(&self, #(#parameters),*) -> ::core::result::Result<#reply, Link::Error> {
            unsafe { self.0.call(#number, const { &#listed }, &[#(::dwell_gpu::__private::Argument::#arguments),*]) }
        }
    }
}
