//! Writes the `Service` implementation: manifest, dispatch and entry point.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::{Type, ext::IdentExt, spanned::Spanned};

use crate::options::Options;
use crate::parse::{Handler, Kind, Service};

pub fn generate(service: &Service) -> TokenStream {
    let Service { name, handlers, options: Options { lanes, raw, workers, flows, grid_lanes }, .. } = service;
    let (flows, children) =
        (flows.unwrap_or_default(), service.children.iter().map(|child| child.name.unraw().to_string()));
    let (text, [client, requests, maps]) = (name.unraw().to_string(), crate::client::names(service));
    let entry = format!("dwell_{}_{text}", std::env::var("CARGO_CRATE_NAME").unwrap_or_default());
    let methods = handlers.iter().map(method);
    let arms = handlers.iter().enumerate().map(|(index, handler)| arm(service, index, handler));
    let polls = handlers.iter().enumerate().filter_map(|(index, handler)| {
        let (number, make) = (index as u32, make_flow(service, index, handler)?);
        Some(quote!(#number => turn.poll::<Self, _>(#make),))
    });
    let hooks = crate::flows::hooks(service, &entry, &polls.collect::<Vec<_>>());
    let checks = handlers.iter().enumerate().map(|(index, handler)| size_checks(service, index, handler));
    // `dwell_builder::build` sets the variable.
    let module = std::env::var("DWELL_MODULES").map(|folder| format!("{folder}/{entry}.dwell"));
    let module = match module {
        Ok(path) if std::path::Path::new(&path).exists() => quote!(Some({
            // A static, since each use of a constant could copy it.
            static MODULE: [u8; ::core::include_bytes!(#path).len()] = *::core::include_bytes!(#path);
            &MODULE
        })),
        _ => quote!(None),
    };
    let event = handlers.iter().find_map(|handler| handler.events.as_ref()).map(|(ty, _)| ty);
    let (event, raw) = (Vec::from_iter(event), Vec::from_iter(raw));
    let (event_field, raw_spelling) =
        (event.iter().map(|ty| field("event", ty, Kind::Value)), raw.iter().map(crate::spelling));
    quote! {
        #(unsafe impl ::dwell_gpu::Emits for #name { type Event = #event; })*
        #(unsafe impl ::dwell_gpu::raw::Kernel for #name { type Shared = #raw; })*

        unsafe impl ::dwell_gpu::Service for #name {
            type Client<T: ::dwell_gpu::__private::Transport> = #client<T>;
            type Requests<'a, T: ::dwell_gpu::__private::Transport + 'a> = #requests<'a, T>;
            type Maps<'a, T: ::dwell_gpu::__private::Transport + 'a> = #maps<'a, T>;

            const MANIFEST: ::dwell_gpu::__private::Manifest =
                ::dwell_gpu::__private::manifest::<Self>(#text, #entry, #lanes, &[#(#methods),*], &[
                    #(#event_field,)* #(::dwell_gpu::__private::shared_field::<#raw>(#raw_spelling),)*
                ], ::dwell_gpu::__private::Team { flows: #flows, workers: #workers, grid_lanes: #grid_lanes },
                &[#(#children),*]);

            #hooks

            const MODULE: ::core::option::Option<&'static [u8]> = ::core::option::Option::#module;

            unsafe fn client<T: ::dwell_gpu::__private::Transport>(transport: T) -> #client<T> {
                #client(transport)
            }

            unsafe fn requests<T: ::dwell_gpu::__private::Transport>(transport: &T) -> #requests<'_, T> {
                #requests(transport)
            }

            unsafe fn maps<T: ::dwell_gpu::__private::Transport>(transport: &T) -> #maps<'_, T> {
                #maps(transport)
            }

            #(
                #[inline(always)]
                unsafe fn serve(&mut self, block: &mut ::dwell_gpu::Block, lease: &::dwell_gpu::__private::Lease) {
                    unsafe {
                        ::dwell_gpu::__private::serve_raw::<Self>(block, lease, |block, shared: &#raw, lease| {
                            Self::run(self, block, shared, lease)
                        })
                    }
                }
            )*

            #[inline(always)]
            fn start(block: &mut ::dwell_gpu::Block) -> Self {
                Self::init(block)
            }

            #[inline(always)]
            #[allow(unused_variables, clippy::let_unit_value, clippy::unit_arg)]
            unsafe fn dispatch(&mut self, block: &mut ::dwell_gpu::Block, call: ::dwell_gpu::__private::Call<'_>) {
                match call.method() {
                    #(#arms)*
                    _ => unsafe { call.control(block) },
                }
            }
        }

        ::dwell_gpu::__entry!(#name, #entry);
        #(#checks)*
    }
}

fn field(name: &str, ty: &Type, kind: Kind) -> TokenStream {
    let spelling = crate::spelling(ty).replace("::dwell_gpu::__private::Fallible", "Result");
    let kind = match kind {
        Kind::Value | Kind::Reference => quote!(Value),
        Kind::Slice => quote!(Slice),
        Kind::Read => quote!(Read),
        Kind::Write => quote!(Write),
        Kind::Keep => quote!(Keep),
        Kind::Share => quote!(Share),
        Kind::Callback => {
            return quote!(::dwell_gpu::__private::Field::of::<#ty>(#name, #spelling, ::dwell_gpu::__private::Kind::Callback));
        }
    };
    quote_spanned!(ty.span()=> ::dwell_gpu::__private::field::<#ty>(#name, #spelling, ::dwell_gpu::__private::Kind::#kind))
}

fn method(handler: &Handler) -> TokenStream {
    let name = handler.name.unraw().to_string();
    let arguments = handler.arguments.iter().map(|a| field(&a.name.unraw().to_string(), &a.ty, a.kind));
    let reply = field("", &handler.reply, if handler.returns_buffer { Kind::Keep } else { Kind::Value });
    let error = handler.result.as_ref().map_or(quote!(None), |[_, error]| {
        let spelling = crate::spelling(error);
        quote!(Some(::dwell_gpu::__private::Field::of::<#error>("", #spelling, ::dwell_gpu::__private::Kind::Value)))
    });
    let (per_lane, is_flow) = (handler.per_lane, handler.flow.is_some());
    quote!(::dwell_gpu::__private::Method { name: #name, arguments: &[#(#arguments),*], reply: #reply, error: ::core::option::Option::#error, per_lane: #per_lane, is_flow: #is_flow })
}

/// The expression for a handler's entry in the manifest.
pub fn listed(service: &Service, index: usize) -> TokenStream {
    let name = &service.name;
    quote!(<#name as ::dwell_gpu::Service>::MANIFEST.methods[#index])
}

/// The expressions that read a handler's arguments from `call`.
fn values(listed: &TokenStream, handler: &Handler) -> Vec<TokenStream> {
    let values = handler.arguments.iter().enumerate().map(|(i, argument)| {
        let (ty, offset) = (&argument.ty, quote!(const { #listed.offset(#i) }));
        match argument.kind {
            Kind::Value => quote!(*call.value::<#ty>(#offset)),
            Kind::Reference => quote!(call.value::<#ty>(#offset)),
            Kind::Slice if handler.flow.is_some() => quote!(call.stashed_slice::<#ty>(record, #offset)),
            Kind::Slice => quote!(call.slice::<#ty>(#offset)),
            Kind::Read => quote!(call.read::<#ty>(#offset)),
            Kind::Write => quote!(call.write::<#ty>(#offset)),
            Kind::Keep => quote!(call.keep::<#ty>(#offset)),
            Kind::Share => quote!(call.cells::<#ty>(#offset)),
            Kind::Callback => quote!(call.callback(record, #offset)),
        }
    });
    values.collect()
}

/// The closure that makes a flow's future.
fn make_flow(service: &Service, index: usize, handler: &Handler) -> Option<TokenStream> {
    let (name, values) = (handler.flow.as_ref()?, values(&listed(service, index), handler));
    let future = quote!(Self::#name(flow, #(#values),*));
    // A keyed method's child has wrapped its result.
    let wraps = handler.result.is_some() && *name == handler.name;
    let future = if wraps { quote!(::dwell_gpu::__private::wrap_result(#future)) } else { future };
    Some(quote!(|flow, record, call| #future))
}

fn arm(service: &Service, index: usize, handler: &Handler) -> TokenStream {
    let (name, number, reply, listed) = (&handler.name, index as u32, &handler.reply, listed(service, index));
    let locals: Vec<_> = (0..handler.arguments.len()).map(|i| format_ident!("argument_{i}")).collect();
    if let Some(make) = make_flow(service, index, handler) {
        let (has_buffers, last) = (handler.has_buffers() || handler.has(Kind::Slice), locals.len().saturating_sub(1));
        let stash = handler.has(Kind::Slice).then(|| quote!(call.stash_slice(block, const { #listed.offset(#last) });));
        return quote!(#number => unsafe { #stash call.start_flow::<Self, _>(self, block, #has_buffers, #make) });
    }
    let values = values(&listed, handler);
    let acquire = handler.has_buffers().then(|| quote!(call.acquire();));
    // `Call::early` lends the block itself.
    let block = if handler.replies_early { quote!(block,) } else { quote!(call.lend(block),) };
    let block = handler.takes_block.then_some(block);
    let release = handler.has(Kind::Write) || handler.has(Kind::Share);
    let mut passed: Vec<_> = locals.iter().map(|local| quote!(#local)).collect();
    let events = handler.events.as_ref().map(|(_, place)| {
        passed.insert(*place, quote!(events));
        quote!(let events = call.events::<<Self as ::dwell_gpu::Emits>::Event>();)
    });
    let serve = if handler.replies_early {
        quote!(call.early::<#reply>(block, |block, reply| Self::#name(self, #block #(#passed,)* reply));)
    } else if handler.returns_buffer {
        quote!(let buffer = Self::#name(self, #block #(#passed),*); call.give_back::<#reply>(block, buffer);)
    } else {
        let reply_value = handler.wrap(quote!(Self::#name(self, #block #(#passed),*)));
        quote!(let reply = #reply_value; call.reply::<#reply>(block, reply, #release);)
    };
    let batched = handler.per_lane.then(|| batched_arm(&listed, number, handler));
    quote!(#number => unsafe { #acquire #events #(let #locals = #values;)* #serve } #batched)
}

/// A lone request runs on all lanes alike, as a block handler's does. A batch comes here.
fn batched_arm(listed: &TokenStream, number: u32, handler: &Handler) -> TokenStream {
    let (name, reply) = (&handler.name, &handler.reply);
    let values = handler.arguments.iter().enumerate().map(|(i, argument)| {
        let (ty, borrow) = (&argument.ty, (argument.kind == Kind::Reference).then(|| quote!(&)));
        quote!(#borrow *request.add(const { #listed.offset(#i) }).cast::<#ty>())
    });
    let served = handler.wrap(quote!(Self::#name(self, #(#values),*)));
    quote! {
        method if method == ::dwell_gpu::__private::BATCHED as u32 + #number => unsafe {
            call.batch::<#reply>(block, const { #listed.stride() }, |request| #served);
        }
    }
}

fn size_checks(service: &Service, index: usize, handler: &Handler) -> TokenStream {
    let (name, listed) = (&handler.name, listed(service, index));
    let request = format!("the arguments of `{name}` exceed 2,048 bytes; pass large data in a buffer, as `Slice<T>`");
    let reply = format!("the reply of `{name}` exceeds 2,048 bytes; write large data to a buffer, as `SliceMut<T>`");
    quote_spanned! {name.span()=>
        const _: () = ::core::assert!(#listed.fixed_bytes() <= ::dwell_gpu::__private::MAX_INLINE, #request);
        const _: () = ::core::assert!(#listed.reply_bytes() <= ::dwell_gpu::__private::MAX_INLINE, #reply);
    }
}
