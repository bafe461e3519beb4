//! Reads a service's `impl` block, and explains what is wrong with one.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::{
    Attribute, Error, FnArg, GenericArgument, Ident, ImplItem, ImplItemFn, ItemImpl, Pat, PathArguments, ReceiverKind,
    Result, ReturnType, Safety, Signature, Type, Visibility, parse_quote,
};

use crate::flows::{self, Child};
use crate::options::{self, Options};

pub struct Service {
    pub name: Ident,
    pub options: Options,
    pub handlers: Vec<Handler>,
    pub children: Vec<Child>,
}

pub struct Handler {
    pub name: Ident,
    pub docs: Vec<Attribute>,
    pub per_lane: bool,
    /// The `async fn` that serves it, if it is a flow or keyed.
    pub flow: Option<Ident>,
    pub takes_block: bool,
    /// The event type, and how many of `arguments` come before it.
    pub events: Option<(Type, usize)>,
    pub arguments: Vec<Argument>,
    /// The reply's type, or its element's if the handler returns a buffer.
    pub reply: Type,
    pub returns_buffer: bool,
    /// The two types of a `Result` that it returns, which `reply` then wraps.
    pub result: Option<[Type; 2]>,
    pub replies_early: bool,
}

pub struct Argument {
    pub name: Ident,
    pub kind: Kind,
    /// The value's or element's type.
    pub ty: Type,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Value,
    Reference,
    Slice,
    Read,
    Write,
    Keep,
    Share,
    /// Its type is the tuple of question and answer.
    Callback,
}

impl Handler {
    pub fn has(&self, kind: Kind) -> bool {
        self.arguments.iter().any(|argument| argument.kind == kind)
    }

    pub fn has_buffers(&self) -> bool {
        self.has(Kind::Read) || self.has(Kind::Write) || self.has(Kind::Keep) || self.has(Kind::Share)
    }

    /// Turns what it returns into what travels.
    pub fn wrap(&self, returned: TokenStream) -> TokenStream {
        let reply = &self.reply;
        if self.result.is_some() { quote!(<#reply>::new(#returned)) } else { returned }
    }

    /// Whether all that it takes and gives has a fixed size and travels inline.
    pub fn is_mappable(&self) -> bool {
        !(self.has_buffers() || self.has(Kind::Slice) || self.has(Kind::Callback) || self.returns_buffer)
    }
}

pub fn refuse<T>(tokens: impl ToTokens, message: &str) -> Result<T> {
    Err(Error::new_spanned(tokens, message))
}

/// Generated code calls `what` inside `unsafe`, with values from a safe caller, so nobody would meet its requirements.
pub fn require_safe(signature: &Signature, what: &str) -> Result<()> {
    match signature.safety {
        Safety::Unsafe(_) => {
            refuse(signature, &format!("{what} is a safe Rust `fn`; put an `unsafe` block in its body"))
        }
        _ => Ok(()),
    }
}

/// On a GPU the user's functions are inlined, which keeps the state in registers. On the simulator each has a frame of
/// its own, so that a large local overflows the stack in that function, and not before the kernel has started.
pub fn inlining() -> [Attribute; 2] {
    [
        parse_quote!(#[cfg_attr(target_os = "cuda", inline(always))]),
        parse_quote!(#[cfg_attr(not(target_os = "cuda"), inline(never))]),
    ]
}

/// Also gives each function its [`inlining`], unless it has its own.
pub fn service(options: TokenStream, item: &mut ItemImpl) -> Result<Service> {
    let mut options = options::parse(options)?;
    if let Some((path, _)) = &item.trait_ {
        return refuse(path, "`#[service]` goes on an inherent `impl`, not a trait's");
    }
    let name = match &*item.self_ty {
        Type::Path(ty) if item.generics.params.is_empty() => ty.path.get_ident().cloned(),
        _ => None,
    };
    let Some(name) = name.filter(|name| name.to_string().is_ascii()) else {
        return refuse(&item.self_ty, "a service becomes one kernel, so it needs a plain ASCII name and no generics");
    };

    let (mut handlers, mut has_init, mut has_run) = (Vec::new(), false, false);
    let (mut children, mut glue) = (Vec::new(), Vec::new());
    for function in &mut item.items {
        let ImplItem::Fn(function) = function else { continue };
        if function.sig.ident == "init" {
            if function.sig.inputs.len() != 1 || function.sig.receiver().is_some() {
                let message = "expected `fn init(block: &mut Block) -> Self`; pass settings through a handler";
                return refuse(&function.sig, message);
            }
            has_init = true;
        } else if let Some(attribute) = flows::take_attribute(function, "child") {
            children.push(flows::child(function, &attribute)?);
        } else if flows::take_attribute(function, "keyed").is_some() {
            let mut handler = handler(function)?;
            glue.push(flows::keyed(function, &mut handler, &mut children)?);
            handlers.push(handler);
        } else if options.raw.is_some() {
            if function.sig.ident == "run" {
                require_safe(&function.sig, "a raw kernel's `run`")?;
                has_run = true;
            }
        } else if matches!(function.vis, Visibility::Public(_)) {
            handlers.push(handler(function)?);
        }
        if !function.attrs.iter().any(|attribute| attribute.path().is_ident("inline")) {
            function.attrs.extend(inlining());
        }
    }
    if !has_init {
        return refuse(&name, "a service needs `fn init(block: &mut Block) -> Self`");
    }
    item.items.extend(glue.into_iter().chain(children.iter().map(Child::combiner_item)));
    let has_flows = handlers.iter().any(|handler| handler.flow.is_some());
    if has_flows && options.lanes < 64 {
        return refuse(&name, "flows need `lanes = 64` or more: the second warp runs them");
    }
    if !children.is_empty() && options.workers == 0 && options.grid_lanes == 0 {
        return refuse(&name, "children and keyed methods need `workers = N`, `workers = all` or `grid_lanes = N`");
    }
    let needs_hub = options.workers > 0 || options.grid_lanes > 0;
    options.flows = options.flows.or(has_flows.then_some(8)).or(needs_hub.then_some(1));
    if options.raw.is_some() && !has_run {
        return refuse(
            &name,
            "a raw kernel needs `fn run(&mut self, block: &mut Block, shared: &Shared, lease: &Lease)`",
        );
    }
    if handlers.len().max(children.len()) > 1024 {
        return refuse(&name, "a service has at most 1,024 handlers and 1,024 children");
    }
    Ok(Service { name, options, handlers, children })
}

fn handler(function: &ImplItemFn) -> Result<Handler> {
    let signature = &function.sig;
    require_safe(signature, "a handler")?;
    if let Some(abi) = &signature.abi {
        return refuse(abi, "a handler is a Rust `fn`, with no `extern`");
    }
    if !signature.generics.params.is_empty() {
        return refuse(&signature.generics, "a handler cannot be generic: its packet has one layout");
    }
    if let Some(condition) = function.attrs.iter().find(|attribute| attribute.path().is_ident("cfg")) {
        return refuse(condition, "host and device must have the same handlers; put `#[cfg]` inside the body");
    }
    let is_flow = signature.asyncness.is_some();
    let per_lane = match (signature.receiver().map(|receiver| &receiver.kind), signature.inputs.first()) {
        (None, Some(FnArg::Typed(first))) if is_flow && is_named(&first.ty, "Flow") => false,
        _ if is_flow => {
            return refuse(
                signature,
                "a flow takes `Flow<'_, Self>` first, and no `self`: state can change at any `await`",
            );
        }
        (Some(ReceiverKind::Reference(_, _, mutable)), _) => mutable.is_none(),
        _ => {
            let message =
                "a `pub fn` of a service is a handler, and takes `&mut self` or `&self`; make a helper private";
            return refuse(signature, message);
        }
    };
    let reply = match &signature.output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, ty) => (**ty).clone(),
    };
    let (kept, result) =
        (wrapped(&reply, "Kept"), parameters(&reply, "Result").and_then(|types| types.try_into().ok()));
    let reply = result
        .as_ref()
        .map_or(reply, |[value, error]: &[Type; 2]| parse_quote!(::dwell_gpu::__private::Fallible<#value, #error>));

    let mut handler = Handler {
        name: signature.ident.clone(),
        docs: function.attrs.iter().filter(|attribute| attribute.path().is_ident("doc")).cloned().collect(),
        per_lane,
        flow: is_flow.then(|| signature.ident.clone()),
        takes_block: false,
        events: None,
        arguments: Vec::new(),
        returns_buffer: kept.is_some(),
        reply: kept.unwrap_or(reply),
        result,
        replies_early: false,
    };
    for (index, input) in signature.inputs.iter().enumerate().skip(1) {
        let FnArg::Typed(input) = input else { continue };
        if handler.replies_early {
            return refuse(input, "`Reply` must be the last argument");
        }
        if let Some(reply) = wrapped(&input.ty, "Reply") {
            if handler.has_buffers() {
                return refuse(
                    input,
                    "a handler with buffers cannot reply early: the reply hands them back to the host",
                );
            }
            (handler.reply, handler.replies_early) = (reply, true);
            continue;
        }
        if let Some(event) = wrapped(&input.ty, "Events") {
            handler.events = Some((event, handler.arguments.len()));
            continue;
        }
        if handler.has(Kind::Slice) {
            return refuse(input, "an inline slice takes the rest of the packet, so no argument can follow it");
        }
        let (kind, ty) = match ungrouped(&input.ty) {
            Type::Reference(to) if to.mutability.is_some() && index == 1 && is_named(&to.elem, "Block") => {
                handler.takes_block = true;
                continue;
            }
            Type::Reference(to) if to.mutability.is_some() => {
                let message = "the only `&mut` argument is `&mut Block`, straight after `self`; to write a buffer, take `SliceMut<T>`";
                return refuse(to, message);
            }
            Type::Reference(to) if is_flow => {
                return refuse(to, "a flow outlives its packet; take the value itself, or `Inline<'_, T>` for a slice");
            }
            Type::Reference(to) => match ungrouped(&to.elem) {
                Type::Slice(slice) => (Kind::Slice, (*slice.elem).clone()),
                ty => (Kind::Reference, ty.clone()),
            },
            ty => (wrapped(ty, "Slice").map(|element| (Kind::Read, element)))
                .or_else(|| wrapped(ty, "Inline").filter(|_| is_flow).map(|element| (Kind::Slice, element)))
                .or_else(|| wrapped(ty, "SliceMut").map(|element| (Kind::Write, element)))
                .or_else(|| wrapped(ty, "Kept").map(|element| (Kind::Keep, element)))
                .or_else(|| wrapped(ty, "Cells").map(|element| (Kind::Share, element)))
                .or_else(|| parameters(ty, "Callback").map(|types| (Kind::Callback, parse_quote!((#(#types),*)))))
                .unwrap_or_else(|| (Kind::Value, ty.clone())),
        };
        let name = match &*input.pat {
            Pat::Ident(pattern) => pattern.ident.clone(),
            _ => format_ident!("argument_{index}"),
        };
        handler.arguments.push(Argument { name, kind, ty });
    }
    let collective = handler.takes_block || handler.replies_early || handler.events.is_some();
    let suits_flow = |argument: &Argument| {
        matches!(argument.kind, Kind::Value | Kind::Slice | Kind::Read | Kind::Share | Kind::Callback)
    };
    if is_flow && (collective || handler.returns_buffer || !handler.arguments.iter().all(suits_flow)) {
        return refuse(
            signature,
            "a flow takes values, `Inline<T>`, `Slice<T>`, `Cells<T>` and `Callback<Q, A>`, and returns a value",
        );
    }
    if !is_flow && handler.has(Kind::Callback) {
        return refuse(signature, "only a flow can wait for a callback; make this an `async fn`");
    }
    if handler.per_lane && (collective || !handler.is_mappable()) {
        let message = "with `&self` this is a lane handler, which takes and returns only values; a block handler takes `&mut self`";
        return refuse(signature, message);
    }
    Ok(handler)
}

/// A type that came through `macro_rules!` is wrapped in an invisible group.
pub fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungrouped(&group.elem),
        _ => ty,
    }
}

pub fn is_named(ty: &Type, name: &str) -> bool {
    matches!(ungrouped(ty), Type::Path(ty) if ty.path.segments.last().is_some_and(|last| last.ident == name))
}

/// The `T` of `wrapper<T>`.
fn wrapped(ty: &Type, wrapper: &str) -> Option<Type> {
    parameters(ty, wrapper)?.into_iter().next()
}

/// The types in the brackets of `wrapper<..>`.
fn parameters(ty: &Type, wrapper: &str) -> Option<Vec<Type>> {
    let Type::Path(ty) = ungrouped(ty) else { return None };
    let last = ty.path.segments.last().filter(|last| last.ident == wrapper)?;
    let PathArguments::AngleBracketed(generics) = &last.arguments else { return None };
    let types = generics.args.iter().filter_map(|argument| match argument {
        GenericArgument::Type(ty) => Some(ty.clone()),
        _ => None,
    });
    Some(types.collect())
}
