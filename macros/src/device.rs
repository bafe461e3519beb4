//! Writes the `Service` implementation: manifest, dispatch and entry point.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::{Type, ext::IdentExt, spanned::Spanned};

use crate::parse::{Handler, Kind, Service};

pub fn generate(service: &Service) -> TokenStream {
    let Service { name, lanes, handlers } = service;
    let (text, client) = (name.unraw().to_string(), crate::client::name(service));
    let entry = format!("dwell_{}_{text}", std::env::var("CARGO_CRATE_NAME").unwrap_or_default());
    let methods = handlers.iter().map(method);
    let arms = handlers.iter().enumerate().map(|(index, handler)| arm(service, index, handler));
    let checks = handlers.iter().enumerate().map(|(index, handler)| size_checks(service, index, handler));
    // `dwell_builder::build` sets the variable.
    let module = std::env::var("DWELL_MODULES").map(|folder| format!("{folder}/{entry}.dwell"));
    let module = match module {
        Ok(path) if std::path::Path::new(&path).exists() => quote!(Some(::core::include_bytes!(#path))),
        _ => quote!(None),
    };
    quote! {
        unsafe impl ::dwell_gpu::Service for #name {
            type Client<T: ::dwell_gpu::__private::Transport> = #client<T>;

            const MANIFEST: ::dwell_gpu::__private::Manifest =
                ::dwell_gpu::__private::manifest::<Self>(#text, #entry, #lanes, &[#(#methods),*]);
            const MODULE: ::core::option::Option<&'static [u8]> = ::core::option::Option::#module;

            unsafe fn client<T: ::dwell_gpu::__private::Transport>(transport: T) -> #client<T> {
                #client(transport)
            }

            #[inline(always)]
            fn start(block: &mut ::dwell_gpu::Block) -> Self {
                Self::init(block)
            }

            #[inline(always)]
            #[allow(unused_variables, clippy::let_unit_value, clippy::unit_arg)]
            unsafe fn dispatch(&mut self, block: &mut ::dwell_gpu::Block, call: ::dwell_gpu::__private::Call<'_>) {
                match call.method() {
                    #(#arms)*
                    _ => ::core::panic!("no such method"),
                }
            }
        }

        ::dwell_gpu::__entry!(#name, #entry);
        #(#checks)*
    }
}

fn field(name: &str, ty: &Type, kind: Kind) -> TokenStream {
    let spelling = crate::spelling(ty);
    let kind = match kind {
        Kind::Value | Kind::Reference => quote!(Value),
        Kind::Slice => quote!(Slice),
        Kind::Read => quote!(Read),
        Kind::Write => quote!(Write),
    };
    quote_spanned!(ty.span()=> ::dwell_gpu::__private::field::<#ty>(#name, #spelling, ::dwell_gpu::__private::Kind::#kind))
}

fn method(handler: &Handler) -> TokenStream {
    let name = handler.name.unraw().to_string();
    let arguments = handler.arguments.iter().map(|a| field(&a.name.unraw().to_string(), &a.ty, a.kind));
    let reply = field("", &handler.reply, Kind::Value);
    quote!(::dwell_gpu::__private::Method { name: #name, arguments: &[#(#arguments),*], reply: #reply })
}

/// The expression for a handler's entry in the manifest.
pub fn listed(service: &Service, index: usize) -> TokenStream {
    let name = &service.name;
    quote!(<#name as ::dwell_gpu::Service>::MANIFEST.methods[#index])
}

fn arm(service: &Service, index: usize, handler: &Handler) -> TokenStream {
    let (name, number, reply, listed) = (&handler.name, index as u32, &handler.reply, listed(service, index));
    let locals: Vec<_> = (0..handler.arguments.len()).map(|i| format_ident!("argument_{i}")).collect();
    let values = handler.arguments.iter().enumerate().map(|(i, argument)| {
        let (ty, offset) = (&argument.ty, quote!(const { #listed.offset(#i) }));
        match argument.kind {
            Kind::Value => quote!(*call.value::<#ty>(#offset)),
            Kind::Reference => quote!(call.value::<#ty>(#offset)),
            Kind::Slice => quote!(call.slice::<#ty>(#offset)),
            Kind::Read => quote!(call.read::<#ty>(#offset)),
            Kind::Write => quote!(call.write::<#ty>(#offset)),
        }
    });
    let acquire = handler.has_buffers().then(|| quote!(call.acquire();));
    let (block, release) = (handler.takes_block.then(|| quote!(block,)), handler.has(Kind::Write));
    let serve = if handler.replies_early {
        quote!(call.early::<#reply>(block, |block, reply| Self::#name(self, #block #(#locals,)* reply));)
    } else {
        quote! {
            let reply = Self::#name(self, #block #(#locals),*);
            call.reply::<#reply>(block, reply, #release);
        }
    };
    quote!(#number => unsafe { #acquire #(let #locals = #values;)* #serve })
}

fn size_checks(service: &Service, index: usize, handler: &Handler) -> TokenStream {
    let (name, listed) = (&handler.name, listed(service, index));
    let request = format!("the arguments of `{name}` exceed 2,048 bytes; pass large data in a buffer, as `Slice<T>`");
    let reply = format!("the reply of `{name}` exceeds 2,048 bytes; write large data to a buffer, as `SliceMut<T>`");
    quote_spanned! {name.span()=>
        const _: () = ::core::assert!(#listed.fixed_bytes() <= ::dwell_gpu::__private::MAX_INLINE, #request);
        const _: () = ::core::assert!(#listed.reply.size <= ::dwell_gpu::__private::MAX_INLINE, #reply);
    }
}
