//! Reads a service's `impl` block, and explains what is wrong with one.

use proc_macro2::TokenStream;
use quote::format_ident;
use syn::{
    FnArg, Ident, ImplItem, ImplItemFn, ItemImpl, Pat, ReceiverKind, Result, ReturnType, Type, Visibility, parse_quote,
};

use crate::model::{ArgumentKind, Handler, ParsedArgument, ParsedChild, ParsedService};
use crate::options::Count;
use crate::syntax::{has_lifetime, inlining, is_named, parameters, refuse, require_safe, spelling, ungrouped, wrapped};
use crate::{generics, options, parse_children};

pub const FLOWS_NEED_LANES: &str = "flows need `lanes = 64` or more: the second warp runs them";

/// Also gives each function its [`inlining`], unless it has its own.
pub fn service(options: TokenStream, item: &mut ItemImpl) -> Result<ParsedService> {
    let mut options = options::parse(options)?;
    if let Some((path, _)) = &item.trait_ {
        return refuse(path, "`#[service]` goes on an inherent `impl`, not a trait's");
    }
    let (name, kernels) = generics::kernels(item, &options.instances)?;

    let mut handlers = Vec::new();
    let mut children = Vec::new();
    let mut glue = Vec::new();
    let mut has_init = false;
    let mut has_run = false;
    for function in &mut item.items {
        let ImplItem::Fn(function) = function else { continue };
        if function.sig.ident == "init" {
            if function.sig.inputs.len() != 1 || function.sig.receiver().is_some() {
                let message = "expected `fn init(block: &mut Block) -> Self`; pass settings through a handler";
                return refuse(&function.sig, message);
            }
            has_init = true;
        } else if let Some(attribute) = parse_children::take_attribute(function, "child") {
            children.push(parse_children::child(function, &attribute)?);
        } else if parse_children::take_attribute(function, "keyed").is_some() {
            let mut handler = handler(function)?;
            glue.push(parse_children::keyed(function, &mut handler, &mut children)?);
            handlers.push(handler);
        } else if let Some(attribute) = parse_children::take_attribute(function, "team") {
            let mut handler = handler(&parse_children::without_team(function)?)?;
            glue.push(parse_children::team_method(function, &attribute, &mut handler, &mut children)?);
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
    item.items.extend(glue.into_iter().chain(children.iter().map(ParsedChild::combiner_item)));
    let has_flows = handlers.iter().any(|handler| handler.flow.is_some());
    if has_flows && matches!(options.lanes, Count::Known(..64)) {
        return refuse(&name, FLOWS_NEED_LANES);
    }
    let has_other_blocks = options.workers.is_given() || options.grid_lanes.is_given();
    if let Some(team) = children.iter().find(|child| child.is_team) {
        if options.raw.is_some() {
            return refuse(&team.name, "a raw kernel has no teams");
        } else if !options.workers.is_given() {
            return refuse(&team.name, "a team needs `workers = N` or `workers = all` in `#[service(..)]`");
        }
    }
    if !children.is_empty() && !has_other_blocks {
        return refuse(&name, "children and keyed methods need `workers = N`, `workers = all` or `grid_lanes = N`");
    }
    if !options.flows.is_given() {
        options.flows = Count::Known(if has_flows { 8 } else { has_other_blocks.into() });
    }
    if options.raw.is_some() && !has_run {
        return refuse(
            &name,
            "a raw kernel needs `fn run(&mut self, block: &mut Block, shared: &Shared, lease: &Lease)`",
        );
    }
    refuse_too_many(&name, "handlers", handlers.iter().map(|handler| &handler.name))?;
    refuse_too_many(&name, "children", children.iter().map(|child| &child.name))?;
    let ty = (*item.self_ty).clone();
    Ok(ParsedService { name, ty, generics: item.generics.clone(), kernels, options, handlers, children })
}

fn refuse_too_many<'a>(service: &Ident, kind: &str, mut names: impl Iterator<Item = &'a Ident>) -> Result<()> {
    let Some(first) = names.nth(1024) else { return Ok(()) };
    let excess = 1 + names.count();
    refuse(first, &format!("a service has at most 1,024 {kind}, and from `{first}` on `{service}` has {excess} more"))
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
    let kept = wrapped(&reply, "Kept");
    let result = parameters(&reply, "Result").and_then(|types| types.try_into().ok());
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
            if matches!(signature.output, ReturnType::Default) {
                return refuse(signature, "a handler that takes a `Reply` returns the `Replied` that `send` gives");
            }
            handler.reply = reply;
            handler.replies_early = true;
            continue;
        }
        if let Some(event) = wrapped(&input.ty, "Events") {
            handler.events = Some((event, handler.arguments.len()));
            continue;
        }
        if handler.has(ArgumentKind::Slice) {
            return refuse(input, "an inline slice takes the rest of the packet, so no argument can follow it");
        }
        let (kind, ty) = match ungrouped(&input.ty) {
            Type::Reference(to) if to.mutability.is_some() && index == 1 && is_named(&to.elem, "Block") => {
                handler.takes_block = true;
                continue;
            }
            Type::Reference(to) if to.mutability.is_some() && is_named(&to.elem, "Team") => {
                return refuse(
                    to,
                    "a function that takes `&mut Team` needs `#[team]` or `#[child(team)]`, or to be private",
                );
            }
            Type::Reference(to) if to.mutability.is_some() => {
                let message = "the only `&mut` argument is `&mut Block`, straight after `self`; to write a buffer, take `SliceMut<T>`";
                return refuse(to, message);
            }
            Type::Reference(to) if is_flow => {
                return refuse(to, "a flow outlives its packet; take the value itself, or `Inline<'_, T>` for a slice");
            }
            Type::Reference(to) => match ungrouped(&to.elem) {
                Type::Slice(slice) => (ArgumentKind::Slice, (*slice.elem).clone()),
                ty => (ArgumentKind::Reference, ty.clone()),
            },
            ty => (wrapped(ty, "Slice").map(|element| (ArgumentKind::Read, element)))
                .or_else(|| wrapped(ty, "Inline").filter(|_| is_flow).map(|element| (ArgumentKind::Slice, element)))
                .or_else(|| wrapped(ty, "SliceMut").map(|element| (ArgumentKind::Write, element)))
                .or_else(|| wrapped(ty, "Kept").map(|element| (ArgumentKind::Keep, element)))
                .or_else(|| wrapped(ty, "Cells").map(|element| (ArgumentKind::Share, element)))
                .or_else(|| wrapped(ty, "Sender").filter(|_| has_lifetime(ty)).map(|item| (ArgumentKind::Stream, item)))
                .or_else(|| {
                    parameters(ty, "Callback").map(|types| (ArgumentKind::Callback, parse_quote!((#(#types),*))))
                })
                .unwrap_or_else(|| (ArgumentKind::Value, ty.clone())),
        };
        if kind == ArgumentKind::Value && !is_named(&ty, "Inline") && spelling(&ty).contains("'_") {
            return refuse(
                &ty,
                "the host cannot pass a type that borrows; take its fields one by one, and put it together here",
            );
        }
        let name = match &*input.pat {
            Pat::Ident(pattern) => pattern.ident.clone(),
            _ => format_ident!("argument_{index}"),
        };
        handler.arguments.push(ParsedArgument { name, kind, ty });
    }
    let collective = handler.takes_block || handler.replies_early || handler.events.is_some();
    let suits_flow = |argument: &ParsedArgument| {
        matches!(
            argument.kind,
            ArgumentKind::Value
                | ArgumentKind::Slice
                | ArgumentKind::Read
                | ArgumentKind::Share
                | ArgumentKind::Callback
                | ArgumentKind::Stream
        )
    };
    if is_flow && (collective || handler.returns_buffer || !handler.arguments.iter().all(suits_flow)) {
        return refuse(
            signature,
            "a flow takes values, `Inline<T>`, `Slice<T>`, `Cells<T>`, `Callback<Q, A>` and `Sender<T>`, and returns a value",
        );
    }
    if !is_flow && handler.has(ArgumentKind::Callback) {
        return refuse(signature, "only a flow can wait for a callback; make this an `async fn`");
    }
    let senders = handler.arguments.iter().filter(|argument| argument.kind == ArgumentKind::Stream).count();
    if senders > 0 && (senders > 1 || !is_flow || handler.has(ArgumentKind::Callback)) {
        return refuse(
            signature,
            "only a flow, which is an `async fn`, can take a `Sender`, and then no other and no callback",
        );
    }
    if handler.per_lane && (collective || !handler.is_mappable()) {
        let message = "with `&self` this is a lane handler, which takes and returns only values; a block handler takes `&mut self`";
        return refuse(signature, message);
    }
    Ok(handler)
}
