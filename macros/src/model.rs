//! A service as the parser understands it, and as the generators read it.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Attribute, Generics, Ident, ImplItem, Type, parse_quote};

use crate::generics::ParsedKernel;
use crate::options::ServiceOptions;

pub struct ParsedService {
    /// The type's name, without its arguments.
    pub name: Ident,
    /// The type, with the parameters of `generics`.
    pub ty: Type,
    /// Those of the `impl` block. They bound a generic service to its instances.
    pub generics: Generics,
    pub kernels: Vec<ParsedKernel>,
    pub options: ServiceOptions,
    pub handlers: Vec<Handler>,
    pub children: Vec<ParsedChild>,
}

pub struct Handler {
    pub name: Ident,
    pub docs: Vec<Attribute>,
    pub per_lane: bool,
    /// The `async fn` that serves it, if it is a flow, or what stands for that if it is keyed or a team method.
    pub flow: Option<Ident>,
    pub takes_block: bool,
    /// The event type, and how many of `arguments` come before it.
    pub events: Option<(Type, usize)>,
    pub arguments: Vec<ParsedArgument>,
    /// The reply's type, or its element's if the handler returns a buffer.
    pub reply: Type,
    pub returns_buffer: bool,
    /// The two types of a `Result` that it returns, which `reply` then wraps.
    pub result: Option<[Type; 2]>,
    pub replies_early: bool,
}

pub struct ParsedArgument {
    pub name: Ident,
    pub kind: ArgumentKind,
    /// The value's or element's type.
    pub ty: Type,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ArgumentKind {
    Value,
    Reference,
    Slice,
    Read,
    Write,
    Keep,
    Share,
    /// Its type is the tuple of question and answer.
    Callback,
    Stream,
}

impl ParsedArgument {
    /// The question's type and the answer's, if it is a callback.
    pub fn callback(&self) -> Option<[&Type; 2]> {
        let Type::Tuple(pair) = &self.ty else { return None };
        (self.kind == ArgumentKind::Callback).then_some([pair.elems.first()?, pair.elems.last()?])
    }
}

impl Handler {
    pub fn has(&self, kind: ArgumentKind) -> bool {
        self.arguments.iter().any(|argument| argument.kind == kind)
    }

    /// Whether the user wrote it as a flow. The flow of a keyed or a team method is generated.
    pub fn is_async(&self) -> bool {
        self.flow.as_ref() == Some(&self.name)
    }

    pub fn has_buffers(&self) -> bool {
        self.has(ArgumentKind::Read)
            || self.has(ArgumentKind::Write)
            || self.has(ArgumentKind::Keep)
            || self.has(ArgumentKind::Share)
    }

    /// Turns what it returns into what travels.
    pub fn wrap(&self, returned: TokenStream) -> TokenStream {
        let reply = &self.reply;
        if self.result.is_some() { quote!(<#reply>::new(#returned)) } else { returned }
    }

    /// The same for its flow's future. A generated flow's child has already wrapped the result.
    pub fn wrap_future(&self, future: TokenStream) -> TokenStream {
        let wraps = self.result.is_some() && self.is_async();
        if wraps { quote!(::dwell_gpu::__private::wrap_result(#future)) } else { future }
    }

    /// Whether all that it takes and gives has a fixed size and travels inline.
    pub fn is_mappable(&self) -> bool {
        !(self.has_buffers()
            || self.has(ArgumentKind::Slice)
            || self.has(ArgumentKind::Callback)
            || self.has(ArgumentKind::Stream)
            || self.returns_buffer)
    }
}

pub struct ParsedChild {
    pub name: Ident,
    pub has_state: bool,
    pub is_team: bool,
    /// What it takes before its own arguments, from `block`, `part` and `team`.
    pub context: TokenStream,
    pub arguments: Vec<(Ident, Type)>,
    pub result: Type,
    /// Whether the function returns a `Result` for `result` to wrap.
    pub wraps: bool,
    pub combine: TokenStream,
}

impl ParsedChild {
    /// The function that gives what combines two results.
    pub fn combiner(&self) -> Ident {
        format_ident!("__combine_{}", self.name)
    }

    /// That function. It is safe and stands alone, so the user's expression can use neither `unsafe` nor the caller's locals.
    pub fn combiner_item(&self) -> ImplItem {
        let name = self.combiner();
        let Self { result, combine, .. } = self;
        parse_quote! {
            #[inline(always)]
            #[allow(clippy::all)]
            fn #name() -> impl ::core::ops::Fn(#result, #result) -> #result {
                #combine
            }
        }
    }
}

impl ParsedService {
    /// The expression for a handler's entry in the manifest.
    pub fn listed(&self, index: usize) -> TokenStream {
        let ty = &self.ty;
        quote!(<#ty as ::dwell_gpu::Service>::MANIFEST.methods[#index])
    }

    pub fn is_generic(&self) -> bool {
        !self.generics.params.is_empty()
    }

    pub fn has_flows(&self) -> bool {
        self.handlers.iter().any(|handler| handler.flow.is_some())
    }

    pub fn has_teams(&self) -> bool {
        self.children.iter().any(|child| child.is_team)
    }

    /// The type of its events, if it emits any.
    pub fn event(&self) -> Option<&Type> {
        self.handlers.iter().find_map(|handler| handler.events.as_ref()).map(|(ty, _)| ty)
    }

    /// The start of an implementation of a trait for the service, up to the opening brace.
    pub fn implement(&self, path: TokenStream) -> TokenStream {
        let ty = &self.ty;
        let (parameters, _, bounds) = self.generics.split_for_impl();
        quote!(impl #parameters #path for #ty #bounds)
    }

    /// The names of the client and of its two companions.
    pub fn client_names(&self) -> [Ident; 3] {
        ["Client", "Requests", "Maps"].map(|suffix| format_ident!("{}{suffix}", self.name))
    }
}
