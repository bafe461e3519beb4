//! Writes the `Service` implementation, and the dispatch.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use crate::generics::hidden_parameter;
use crate::model::{ArgumentKind, Handler, ParsedService};
use crate::{flows, kernels};

pub fn generate(service: &ParsedService) -> TokenStream {
    let handlers = &service.handlers;
    let [client, requests, maps] = service.client_names();
    let arms = handlers.iter().enumerate().map(|(index, handler)| arm(service, index, handler));
    let polls = handlers.iter().enumerate().filter_map(|(index, handler)| {
        let number = index as u32;
        let make = make_flow(service, index, handler)?;
        Some(quote!(#number => turn.poll::<Self, _>(#make),))
    });
    let flow_traits = flows::traits(service, &polls.collect::<Vec<_>>());
    let (kernel_items, kernels) = kernels::generate(service);
    let has_teams = service.has_teams();
    let raw = Vec::from_iter(&service.options.raw);
    let emits = service.event().map(|event| {
        let emits = service.implement(quote!(::dwell_gpu::Emits));
        quote!(unsafe #emits { type Event = #event; })
    });
    let raw_kernel = service.implement(quote!(::dwell_gpu::raw::Kernel));
    let is_service = service.implement(quote!(::dwell_gpu::Service));
    let dispatch = service.implement(quote!(::dwell_gpu::__private::Dispatch));
    let link = hidden_parameter("Link");
    let transport = quote!(#link: ::dwell_gpu::__private::Transport);
    quote! {
        #emits
        #(unsafe #raw_kernel { type Shared = #raw; })*

        unsafe #is_service {
            type Client<#transport> = #client<#link>;
            type Requests<'a, #transport + 'a> = #requests<'a, #link>;
            type Maps<'a, #transport + 'a> = #maps<'a, #link>;
            type MapChunks<'a, #transport + 'a> = #maps<'a, #link, true>;

            const TASK_WORDS: usize =
                ::dwell_gpu::__private::task_words(<Self as ::dwell_gpu::__private::RunsChildren>::CHILD_SIZES);

            const HAS_TEAMS: bool = #has_teams;

            #kernel_items

            unsafe fn client<#transport>(transport: #link) -> #client<#link> {
                #client(transport)
            }

            unsafe fn requests<#transport>(transport: &#link) -> #requests<'_, #link> {
                #requests(transport)
            }

            unsafe fn maps<#transport>(transport: &#link) -> #maps<'_, #link> {
                #maps(transport)
            }

            unsafe fn map_chunks<#transport>(transport: &#link) -> #maps<'_, #link, true> {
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

        unsafe #dispatch {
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

        #kernels
    }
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
            ArgumentKind::Stream => quote!(::dwell_gpu::__private::sender::<Self, #ty>(flow, call, #offset)),
        }
    });
    values.collect()
}

/// The closure that makes a flow's future.
fn make_flow(service: &ParsedService, index: usize, handler: &Handler) -> Option<TokenStream> {
    let name = handler.flow.as_ref()?;
    let values = values(&service.listed(index), handler);
    let future = handler.wrap_future(quote!(Self::#name(flow, #(#values),*)));
    Some(quote!(|flow, call| #future))
}

fn arm(service: &ParsedService, index: usize, handler: &Handler) -> TokenStream {
    let name = &handler.name;
    let number = index as u32;
    let reply = &handler.reply;
    let listed = service.listed(index);
    let locals: Vec<_> = (0..handler.arguments.len()).map(|i| format_ident!("argument_{i}")).collect();
    if let Some(make) = make_flow(service, index, handler) {
        let has_slice = handler.has(ArgumentKind::Slice);
        let has_buffers = handler.has_buffers() || has_slice;
        let last = locals.len().saturating_sub(1);
        let stash = has_slice
            .then(|| quote!(::dwell_gpu::__private::stash_slice(&call, block, const { #listed.offset(#last) });));
        return quote!(#number => unsafe { #stash ::dwell_gpu::__private::start_flow::<Self, _>(call, self, block, #has_buffers, #has_slice, #make) });
    }
    let values = values(&listed, handler);
    let acquire = handler.has_buffers().then(|| quote!(call.acquire(block);));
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
    } else if handler.result.is_some() {
        quote!(let reply = Self::#name(self, #block #(#passed),*); call.reply_result(block, reply, #release);)
    } else {
        quote!(let reply = Self::#name(self, #block #(#passed),*); call.reply::<#reply>(block, reply, #release);)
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
