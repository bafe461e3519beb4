//! Writes the expression for a service's manifest.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Type, ext::IdentExt, spanned::Spanned};

use crate::model::{ArgumentKind, Handler, ParsedService};
use crate::options::ServiceOptions;

/// Gives the expression for the text that names a type in the manifest.
pub type Spell<'a> = dyn FnMut(&Type) -> TokenStream + 'a;

/// `name` and `entry` are expressions for the service's name and its kernel's symbol.
pub fn generate(service: &ParsedService, name: TokenStream, entry: TokenStream, spell: &mut Spell<'_>) -> TokenStream {
    let ServiceOptions { lanes, raw, workers, flows, grid_lanes, .. } = &service.options;
    let methods = Vec::from_iter(service.handlers.iter().map(|handler| method(handler, spell)));
    let event = service.event().map(|ty| field("event", ty, ArgumentKind::Value, spell));
    let shared = raw.as_ref().map(|ty| {
        let spelling = spell(ty);
        quote_spanned!(ty.span()=> ::dwell_gpu::__private::shared_field::<#ty>(#spelling))
    });
    let extras = event.into_iter().chain(shared);
    let children = service.children.iter().map(|child| child.name.unraw().to_string());
    quote! {
        ::dwell_gpu::__private::manifest::<Self>(
            #name,
            #entry,
            #lanes,
            const { &[#(#methods),*] },
            const { &[#(#extras),*] },
            ::dwell_gpu::__private::Concurrency { flows: #flows, workers: #workers, grid_lanes: #grid_lanes },
            &[#(#children),*],
        )
    }
}

fn field(name: &str, ty: &Type, kind: ArgumentKind, spell: &mut Spell<'_>) -> TokenStream {
    let spelling = spell(ty);
    let kind = match kind {
        ArgumentKind::Value | ArgumentKind::Reference => quote!(Value),
        ArgumentKind::Slice => quote!(Slice),
        ArgumentKind::Read => quote!(Read),
        ArgumentKind::Write => quote!(Write),
        ArgumentKind::Keep => quote!(Keep),
        ArgumentKind::Share => quote!(Share),
        ArgumentKind::Stream => quote!(Stream),
        ArgumentKind::Callback => {
            return quote!(::dwell_gpu::__private::Field::of::<#ty>(#name, #spelling, ::dwell_gpu::__private::Kind::Callback));
        }
    };
    quote_spanned!(ty.span()=> ::dwell_gpu::__private::field::<#ty>(#name, #spelling, ::dwell_gpu::__private::Kind::#kind))
}

fn method(handler: &Handler, spell: &mut Spell<'_>) -> TokenStream {
    let name = handler.name.unraw().to_string();
    let arguments = handler.arguments.iter().map(|a| field(&a.name.unraw().to_string(), &a.ty, a.kind, spell));
    let arguments = Vec::from_iter(arguments);
    let reply_kind = if handler.returns_buffer { ArgumentKind::Keep } else { ArgumentKind::Value };
    let reply = field("", &handler.reply, reply_kind, spell);
    let error = handler.result.as_ref().map_or(quote!(None), |[_, error]| {
        let spelling = spell(error);
        quote!(Some(::dwell_gpu::__private::Field::of::<#error>("", #spelling, ::dwell_gpu::__private::Kind::Value)))
    });
    let per_lane = handler.per_lane;
    let is_flow = handler.flow.is_some();
    quote! {
        ::dwell_gpu::__private::Method {
            name: #name,
            arguments: &[#(#arguments),*],
            reply: #reply,
            error: ::core::option::Option::#error,
            per_lane: #per_lane,
            is_flow: #is_flow,
        }
    }
}
