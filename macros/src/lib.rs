//! The macros of `dwell-gpu`. Use them through that crate.

mod client;
mod describe;
mod device;
mod flows;
mod generics;
mod interface;
mod kernels;
mod limits;
mod log;
mod manifest;
mod model;
mod options;
mod parse;
mod parse_children;
mod portable;
mod state;
mod syntax;

use proc_macro::TokenStream;
use quote::quote;
use syn::{DeriveInput, ItemImpl, parse_macro_input};

/// Makes a service from an `impl` block.
///
/// `#[service(lanes = 128)]` sets the block's size: a multiple of 32 up to 1024, and 128 by default.
///
/// The block needs `fn init(block: &mut Block) -> Self`, which runs once on the device. Each `pub fn`
/// is a handler, and a method of the generated client, which for `Scores` is `ScoresClient`. A handler
/// that takes `&mut self` is a *block handler*. It takes `&mut Block` next if it needs one, then any of these:
///
/// | The handler takes | The client passes | It travels |
/// |---|---|---|
/// | `T` or `&T` | The same | Inline |
/// | `&[T]`, last | The same | Inline |
/// | `Inline<T>`, last in a flow | `&[T]` | Inline |
/// | `Slice<T>` | `&Buffer<T>` | By address |
/// | `SliceMut<T>` | `&mut Buffer<T>` | By address |
/// | `Kept<T>` | `Buffer<T>` | By address, and changes owner |
/// | `Cells<T>` | `&Cells<T>` | By address |
/// | `Sender<T>`, in a flow | Nothing | The flow streams values to its caller |
/// | `Events<T>` | Nothing | The handler emits events |
/// | `Reply<T>`, last | Nothing | The handler replies early |
///
/// Each `T` is `Pod`, and the result is `Pod`, `Kept<T>` or `Result<T, E>`. `E` is `Pod`, or an enum that
/// derives bytemuck's `NoUninit` and `CheckedBitPattern`. A request and a reply hold up to 2,048 bytes each.
///
/// A handler that takes `&self` is a *lane handler*: one lane serves each request, many at once. It
/// takes and returns only values.
///
/// A `pub async fn` is a *flow*, which launches `#[child]` functions and calls the host: see `dwell_gpu::Flow`.
/// A `#[keyed]` handler runs on the worker that owns its first argument, a `u64`. A `#[team]` handler and a
/// `#[child(team)]` run on all the workers at once: see `dwell_gpu::Team`. These options serve them:
///
/// | Option | Means | Default |
/// |---|---|---|
/// | `workers = N` or `all` | Resident blocks that run children, each with its own state | None |
/// | `flows = N` | Flows and keyed requests that run at once, up to 32 | 8 |
/// | `grid_lanes = N` | The size of a child grid's blocks | No grids |
///
/// With `raw = Shared` there are no handlers, and `fn run` is the kernel's loop: see `dwell_gpu::raw`.
///
/// `lanes`, `workers`, `flows` and `grid_lanes` each take any constant expression of type `usize`.
///
/// # Generic services
///
/// The block may have const and type parameters, which its handlers and options can use. It then lists its instances:
/// `#[service(lanes = 32 * OUT, instances(Small = Network<4, 4>, Large = Network<16, 12>))]`. Each becomes a public type
/// alias, and a kernel that has the alias's name. A doc comment before a name goes to the alias. The instances share one
/// client, here `NetworkClient`. `dwell_gpu::Instance` has an example, and is the bound for code that works with any of them.
#[proc_macro_attribute]
pub fn service(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut item = parse_macro_input!(item as ItemImpl);
    let glue = match parse::service(options.into(), &mut item) {
        Ok(service) => {
            let parts = [device::generate, client::generate, flows::children, limits::generate];
            parts.iter().map(|generate| generate(&service)).collect()
        }
        Err(error) => {
            parse_children::remove_attributes(&mut item);
            error.into_compile_error()
        }
    };
    quote!(#item #glue).into()
}

/// Lets a struct be a service's state, or part of one. Every field must be `State` too.
#[proc_macro_derive(State)]
pub fn derive_state(item: TokenStream) -> TokenStream {
    state::derive(&parse_macro_input!(item as DeriveInput)).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Lets a struct be an argument of a child. Every field must be `Portable` too, and every type parameter `Pod`.
#[proc_macro_derive(Portable)]
pub fn derive_portable(item: TokenStream) -> TokenStream {
    portable::derive(&parse_macro_input!(item as DeriveInput)).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Puts a struct's fields, or an enum's variants, in the manifest of each service that it travels to or from. A field
/// whose own type does not implement `Describe` is listed as plain bytes.
#[proc_macro_derive(Describe)]
pub fn derive_describe(item: TokenStream) -> TokenStream {
    describe::derive(&parse_macro_input!(item as DeriveInput)).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Logs a line from the device, which the host formats and hands to `tracing` at level INFO.
///
/// `info!(block, "{hits} of {}", total)` logs once for the block. Without the block, each lane that
/// reaches it logs, which suits flows and the closures of collectives.
///
/// It takes up to eight integers, floats, `bool`s and `char`s, formatted as by `format!`. They are worked
/// out only if a subscriber wants the level. It never waits: a line that finds the log full is counted as lost.
#[proc_macro]
pub fn info(line: TokenStream) -> TokenStream {
    log(3, line)
}

/// Logs a line at level ERROR. See [`info!`].
#[proc_macro]
pub fn error(line: TokenStream) -> TokenStream {
    log(1, line)
}

/// Logs a line at level WARN. See [`info!`].
#[proc_macro]
pub fn warn(line: TokenStream) -> TokenStream {
    log(2, line)
}

/// Logs a line at level DEBUG. See [`info!`].
#[proc_macro]
pub fn debug(line: TokenStream) -> TokenStream {
    log(4, line)
}

/// Logs a line at level TRACE. See [`info!`].
#[proc_macro]
pub fn trace(line: TokenStream) -> TokenStream {
    log(5, line)
}

fn log(level: u32, line: TokenStream) -> TokenStream {
    syn::parse(line).and_then(|line| log::generate(level, &line)).unwrap_or_else(syn::Error::into_compile_error).into()
}
