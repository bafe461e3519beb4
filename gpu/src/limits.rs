//! The checks of a service's sizes, which `#[service]` runs at compile time.
//!
//! It calls each from a constant that stands at the user's method, so the compiler's error has that line. `name` is the
//! method's name with the service's, as in `Scores::scale`. A function that finds a limit broken panics, which stops
//! the build.
#![allow(clippy::missing_panics_doc, reason = "the module's documentation has it")]

use dwell_shared::control_block::{ChildResult, MAX_LONG_ARGUMENTS, MAX_MESSAGE};
use dwell_shared::manifest::{Field, Kind, MAX_ALIGN, Method};
use dwell_shared::packet::MAX_INLINE;
use dwell_shared::text::Filler::{Figure, Words};
use dwell_shared::text::require;

use crate::flow::sizes::{ChildSizes, FlowSizes};
use crate::flow::state::FUTURE_BYTES;

/// Checks the value of an option of `#[service]`, which `rule` describes.
#[track_caller]
pub const fn check_option(service: &str, holds: bool, rule: &str, value: usize) {
    require(holds, "{}; `{}` has {}", &[Words(rule), Words(service), Figure(value)]);
}

/// Checks what travels in the request and the reply of any handler.
#[track_caller]
pub const fn check_method(name: &str, method: &Method) {
    let mut arguments = method.arguments;
    while let [argument, rest @ ..] = arguments {
        field(name, argument);
        if let Kind::Stream = argument.kind {
            at_most("an item of the stream", name, argument.size, MAX_MESSAGE, "send it in parts");
        }
        arguments = rest;
    }
    field(name, &method.reply);
    if let Some(error) = &method.error {
        field(name, error);
    }
    let in_a_buffer = "pass large data in a buffer, as `Slice<T>`";
    at_most("the arguments", name, method.fixed_bytes(), MAX_INLINE, in_a_buffer);
    let to_a_buffer = "write large data to a buffer, as `SliceMut<T>`";
    at_most("the reply", name, method.reply_bytes(), MAX_INLINE, to_a_buffer);
}

/// Checks the events that a handler emits.
#[track_caller]
pub const fn check_event(name: &str, event: &Field) {
    field(name, event);
    at_most("an event", name, event.size, MAX_INLINE, "emit it in parts");
}

/// Checks a flow's future, its reply and its callbacks.
#[track_caller]
pub const fn check_flow(name: &str, sizes: &FlowSizes) {
    let in_cells = "pass large data in a buffer, as `Cells<T>`";
    at_most("the reply", name, sizes.reply, MAX_MESSAGE, in_cells);
    let mut callbacks = sizes.callbacks;
    while let [[question, answer], rest @ ..] = callbacks {
        at_most("a question to a callback", name, *question, MAX_MESSAGE, in_cells);
        at_most("an answer from a callback", name, *answer, MAX_MESSAGE, in_cells);
        callbacks = rest;
    }
    let remedy = "it holds the arguments and all that lives across an `await`, so keep large data in a buffer";
    at_most("the future", name, sizes.future.size(), FUTURE_BYTES, remedy);
    aligned("the future", name, sizes.future.align());
}

/// Checks the arguments and the result of a child or a keyed method.
#[track_caller]
pub const fn check_child(name: &str, sizes: &ChildSizes) {
    aligned("an argument", name, sizes.arguments_align);
    aligned("the result", name, sizes.result.align());
    at_most("the arguments", name, sizes.arguments, MAX_LONG_ARGUMENTS, "pass large data in a buffer, which takes 16");
    let to_cells = "write large data to a buffer, as `Cells<T>`";
    at_most("the result", name, sizes.result.size(), size_of::<ChildResult>(), to_cells);
}

#[track_caller]
const fn field(name: &str, field: &Field) {
    require(
        field.align <= MAX_ALIGN,
        "`{}` in `{}` is aligned to {} bytes, and the limit is {}",
        &[Words(field.ty), Words(name), Figure(field.align), Figure(MAX_ALIGN)],
    );
    require(
        field.size > 0 || matches!(field.kind, Kind::Value | Kind::Callback | Kind::Stream),
        "`{}` in `{}` has no size, which the element of a slice or a buffer needs",
        &[Words(field.ty), Words(name)],
    );
}

#[track_caller]
const fn at_most(what: &str, name: &str, bytes: usize, limit: usize, remedy: &str) {
    require(
        bytes <= limit,
        "{} of `{}` would take {} bytes, and the limit is {}; {}",
        &[Words(what), Words(name), Figure(bytes), Figure(limit), Words(remedy)],
    );
}

#[track_caller]
const fn aligned(what: &str, name: &str, align: usize) {
    require(
        align <= MAX_ALIGN,
        "{} of `{}` is aligned to {} bytes, and the limit is {}",
        &[Words(what), Words(name), Figure(align), Figure(MAX_ALIGN)],
    );
}
