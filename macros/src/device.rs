//! Writes the `Service` implementation: manifest, dispatch and entry point.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::{Type, ext::IdentExt, spanned::Spanned};

use crate::model::{ArgumentKind, Handler, ParsedService};
use crate::options::ServiceOptions;

pub fn generate(service: &ParsedService) -> TokenStream {
    let ParsedService { name, handlers, options: ServiceOptions { lanes, raw, workers, flows, grid_lanes }, .. } =
        service;
    let flows = flows.unwrap_or_default();
    let children = service.children.iter().map(|child| child.name.unraw().to_string());
    let text = name.unraw().to_string();
    let [client, requests, maps] = service.client_names();
    let entry = format!("dwell_{}_{text}", std::env::var("CARGO_CRATE_NAME").unwrap_or_default());
    let methods = handlers.iter().map(method);
    let arms = handlers.iter().enumerate().map(|(index, handler)| arm(service, index, handler));
    let polls = handlers.iter().enumerate().filter_map(|(index, handler)| {
        let number = index as u32;
        let make = make_flow(service, index, handler)?;
        Some(quote!(#number => turn.poll::<Self, _>(#make),))
    });
    let flow_items = crate::flows::service_items(service, &entry);
    let flow_traits = crate::flows::traits(service, &polls.collect::<Vec<_>>());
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
    let event = Vec::from_iter(event);
    let raw = Vec::from_iter(raw);
    let event_field = event.iter().map(|ty| field("event", ty, ArgumentKind::Value));
    let raw_spelling = raw.iter().map(crate::syntax::spelling);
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

            #flow_items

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

            #[inline(always)]
            fn start(block: &mut ::dwell_gpu::Block) -> Self {
                Self::init(block)
            }

            #[inline(always)]
            unsafe fn run_lease(lease: ::dwell_gpu::__private::LeaseParams) {
                unsafe { ::dwell_gpu::__private::run::<Self>(lease) }
            }
        }

        #flow_traits

        unsafe impl ::dwell_gpu::__private::Dispatch for #name {
            #(
                #[inline(always)]
                unsafe fn serve(
                    &mut self,
                    endpoint: ::dwell_gpu::__private::EndpointRole,
                    block: &mut ::dwell_gpu::Block,
                    lease: &::dwell_gpu::__private::LeaseParams,
                ) {
                    unsafe {
                        ::dwell_gpu::__private::serve_raw::<Self>(endpoint, block, lease, |block, shared: &#raw, lease| {
                            Self::run(self, block, shared, lease)
                        })
                    }
                }
            )*

            #[inline(always)]
            #[allow(unused_variables, clippy::let_unit_value, clippy::unit_arg)]
            unsafe fn dispatch(&mut self, block: &mut ::dwell_gpu::Block, call: ::dwell_gpu::__private::Call<'_>) {
                match call.method() {
                    #(#arms)*
                    _ => ::dwell_gpu::__private::serve_control(call, block),
                }
            }
        }

        ::dwell_gpu::__entry!(#name, #entry);
        #(#checks)*
    }
}

fn field(name: &str, ty: &Type, kind: ArgumentKind) -> TokenStream {
    let spelling = crate::syntax::spelling(ty).replace("::dwell_gpu::__private::Fallible", "Result");
    let kind = match kind {
        ArgumentKind::Value | ArgumentKind::Reference => quote!(Value),
        ArgumentKind::Slice => quote!(Slice),
        ArgumentKind::Read => quote!(Read),
        ArgumentKind::Write => quote!(Write),
        ArgumentKind::Keep => quote!(Keep),
        ArgumentKind::Share => quote!(Share),
        ArgumentKind::Callback => {
            return quote!(::dwell_gpu::__private::Field::of::<#ty>(#name, #spelling, ::dwell_gpu::__private::Kind::Callback));
        }
    };
    quote_spanned!(ty.span()=> ::dwell_gpu::__private::field::<#ty>(#name, #spelling, ::dwell_gpu::__private::Kind::#kind))
}

fn method(handler: &Handler) -> TokenStream {
    let name = handler.name.unraw().to_string();
    let arguments = handler.arguments.iter().map(|a| field(&a.name.unraw().to_string(), &a.ty, a.kind));
    let reply =
        field("", &handler.reply, if handler.returns_buffer { ArgumentKind::Keep } else { ArgumentKind::Value });
    let error = handler.result.as_ref().map_or(quote!(None), |[_, error]| {
        let spelling = crate::syntax::spelling(error);
        quote!(Some(::dwell_gpu::__private::Field::of::<#error>("", #spelling, ::dwell_gpu::__private::Kind::Value)))
    });
    let per_lane = handler.per_lane;
    let is_flow = handler.flow.is_some();
    quote!(::dwell_gpu::__private::Method { name: #name, arguments: &[#(#arguments),*], reply: #reply, error: ::core::option::Option::#error, per_lane: #per_lane, is_flow: #is_flow })
}

/// The expressions that read a handler's arguments from `call`.
fn values(listed: &TokenStream, handler: &Handler) -> Vec<TokenStream> {
    let values = handler.arguments.iter().enumerate().map(|(i, argument)| {
        let ty = &argument.ty;
        let offset = quote!(const { #listed.offset(#i) });
        match argument.kind {
            ArgumentKind::Value => quote!(*call.value::<#ty>(#offset)),
            ArgumentKind::Reference => quote!(call.value::<#ty>(#offset)),
            ArgumentKind::Slice if handler.flow.is_some() => {
                quote!(::dwell_gpu::__private::stashed_slice::<Self, #ty>(flow, call, #offset))
            }
            ArgumentKind::Slice => quote!(call.slice::<#ty>(#offset)),
            ArgumentKind::Read => quote!(call.read::<#ty>(#offset)),
            ArgumentKind::Write => quote!(call.write::<#ty>(#offset)),
            ArgumentKind::Keep => quote!(call.keep::<#ty>(#offset)),
            ArgumentKind::Share => quote!(call.cells::<#ty>(#offset)),
            ArgumentKind::Callback => quote!(::dwell_gpu::__private::callback(flow, call, #offset)),
        }
    });
    values.collect()
}

/// The closure that makes a flow's future.
fn make_flow(service: &ParsedService, index: usize, handler: &Handler) -> Option<TokenStream> {
    let name = handler.flow.as_ref()?;
    let values = values(&service.listed(index), handler);
    let future = quote!(Self::#name(flow, #(#values),*));
    // A keyed method's child has wrapped its result.
    let wraps = handler.result.is_some() && *name == handler.name;
    let future = if wraps { quote!(::dwell_gpu::__private::wrap_result(#future)) } else { future };
    Some(quote!(|flow, call| #future))
}

fn arm(service: &ParsedService, index: usize, handler: &Handler) -> TokenStream {
    let name = &handler.name;
    let number = index as u32;
    let reply = &handler.reply;
    let listed = service.listed(index);
    let locals: Vec<_> = (0..handler.arguments.len()).map(|i| format_ident!("argument_{i}")).collect();
    if let Some(make) = make_flow(service, index, handler) {
        let has_buffers = handler.has_buffers() || handler.has(ArgumentKind::Slice);
        let last = locals.len().saturating_sub(1);
        let stash = handler
            .has(ArgumentKind::Slice)
            .then(|| quote!(::dwell_gpu::__private::stash_slice(&call, block, const { #listed.offset(#last) });));
        return quote!(#number => unsafe { #stash ::dwell_gpu::__private::start_flow::<Self, _>(call, self, block, #has_buffers, #make) });
    }
    let values = values(&listed, handler);
    let acquire = handler.has_buffers().then(|| quote!(call.acquire();));
    // `serve_early` lends the block itself.
    let block = if handler.replies_early { quote!(block,) } else { quote!(call.lend(block),) };
    let block = handler.takes_block.then_some(block);
    let release = handler.has(ArgumentKind::Write) || handler.has(ArgumentKind::Share);
    let mut passed: Vec<_> = locals.iter().map(|local| quote!(#local)).collect();
    let events = handler.events.as_ref().map(|(_, place)| {
        passed.insert(*place, quote!(events));
        quote!(let events = call.events::<<Self as ::dwell_gpu::Emits>::Event>();)
    });
    let serve = if handler.replies_early {
        quote!(::dwell_gpu::__private::serve_early::<#reply>(call, block, |block, reply| Self::#name(self, #block #(#passed,)* reply));)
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
    let name = &handler.name;
    let reply = &handler.reply;
    let values = handler.arguments.iter().enumerate().map(|(i, argument)| {
        let ty = &argument.ty;
        let borrow = (argument.kind == ArgumentKind::Reference).then(|| quote!(&));
        quote!(#borrow *request.add(const { #listed.offset(#i) }).cast::<#ty>())
    });
    let served = handler.wrap(quote!(Self::#name(self, #(#values),*)));
    quote! {
        method if method == ::dwell_gpu::__private::BATCHED as u32 + #number => unsafe {
            call.batch::<#reply>(block, const { #listed.stride() }, |request| #served);
        }
    }
}

fn size_checks(service: &ParsedService, index: usize, handler: &Handler) -> TokenStream {
    let name = &handler.name;
    let listed = service.listed(index);
    let request = format!("the arguments of `{name}` exceed 2,048 bytes; pass large data in a buffer, as `Slice<T>`");
    let reply = format!("the reply of `{name}` exceeds 2,048 bytes; write large data to a buffer, as `SliceMut<T>`");
    quote_spanned! {name.span()=>
        const _: () = ::core::assert!(#listed.fixed_bytes() <= ::dwell_gpu::__private::MAX_INLINE, #request);
        const _: () = ::core::assert!(#listed.reply_bytes() <= ::dwell_gpu::__private::MAX_INLINE, #reply);
    }
}
