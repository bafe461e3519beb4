//! Writes the checks of the limits that only the compiler can measure.
//!
//! Each is a constant of its own for each kernel, placed at the user's option or method, so that the error points there.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{ext::IdentExt, spanned::Spanned};

use crate::generics::ParsedKernel;
use crate::model::ParsedService;
use crate::options::{Count, Rule, ServiceOptions};
use crate::parse::FLOWS_NEED_LANES;

pub fn generate(service: &ParsedService) -> TokenStream {
    service.kernels.iter().flat_map(|kernel| [options(service, kernel), handlers(service, kernel)]).collect()
}

/// Checks each option that is not a literal.
fn options(service: &ParsedService, kernel: &ParsedKernel) -> TokenStream {
    let ServiceOptions { lanes, workers, flows, grid_lanes, .. } = &service.options;
    let name = &kernel.name;
    let found = format!("; `{}` has {{}}", name.unraw());
    let manifest = quote!(<#name as ::dwell_gpu::Service>::MANIFEST);
    let mut checks = TokenStream::new();
    for (count, value) in [
        (lanes, quote!(#manifest.lanes)),
        (workers, quote!(#manifest.team.workers)),
        (flows, quote!(#manifest.team.flows)),
        (grid_lanes, quote!(#manifest.team.grid_lanes)),
    ] {
        if let Count::Constant(expression, Rule { step, most, text }) = count {
            let holds = quote!(#step <= #value && #value <= #most && #value.is_multiple_of(#step));
            checks.extend(require(expression.span(), holds, &format!("{text}{found}"), value));
        }
    }
    if let Count::Constant(expression, _) = lanes
        && service.has_flows()
    {
        let value = quote!(#manifest.lanes);
        checks.extend(require(expression.span(), quote!(#value >= 64), &format!("{FLOWS_NEED_LANES}{found}"), value));
    }
    checks
}

fn handlers(service: &ParsedService, kernel: &ParsedKernel) -> TokenStream {
    let ty = &kernel.name;
    let checks = service.handlers.iter().enumerate().flat_map(|(index, handler)| {
        let name = format!("{}::{}", ty.unraw(), handler.name.unraw());
        let listed = quote!(<#ty as ::dwell_gpu::Service>::MANIFEST.methods[#index]);
        let request = format!("the arguments of `{name}` take {{}} bytes, and the limit is 2,048; pass large data in a buffer, as `Slice<T>`");
        let reply = format!("the reply of `{name}` takes {{}} bytes, and the limit is 2,048; write large data to a buffer, as `SliceMut<T>`");
        [(quote!(#listed.fixed_bytes()), request), (quote!(#listed.reply_bytes()), reply)].map(|(bytes, message)| {
            require(handler.name.span(), quote!(#bytes <= ::dwell_gpu::__private::MAX_INLINE), &message, bytes)
        })
    });
    checks.collect()
}

/// Stops the build at `place` unless a condition holds. The message has `{}` where the number goes.
fn require(place: Span, holds: TokenStream, message: &str, number: TokenStream) -> TokenStream {
    let (before, after) = message.split_once("{}").expect("the message has a place for the number");
    quote_spanned!(place=> const _: () = ::dwell_gpu::__private::require(#holds, #before, #number, #after);)
}
