//! Writes the checks of the limits that only the compiler can measure.
//!
//! Each kernel has a constant for each option and method. It stands at the user's own words, so the error points there.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{Ident, ext::IdentExt, spanned::Spanned};

use crate::model::ParsedService;
use crate::options::{Count, Rule, ServiceOptions};
use crate::parse::FLOWS_NEED_LANES;

pub fn generate(service: &ParsedService) -> TokenStream {
    let of_kernel = |kernel| [options(service, kernel), handlers(service, kernel), children(service, kernel)];
    service.kernels.iter().flat_map(|kernel| of_kernel(&kernel.name)).collect()
}

/// Checks each option that is not a literal.
fn options(service: &ParsedService, kernel: &Ident) -> TokenStream {
    let ServiceOptions { lanes, workers, flows, grid_lanes, .. } = &service.options;
    let name = kernel.unraw().to_string();
    let manifest = quote!(<#kernel as ::dwell_gpu::Service>::MANIFEST);
    let mut checks = TokenStream::new();
    for (count, value) in [
        (lanes, quote!(#manifest.lanes)),
        (workers, quote!(#manifest.concurrency.workers)),
        (flows, quote!(#manifest.concurrency.flows)),
        (grid_lanes, quote!(#manifest.concurrency.grid_lanes)),
    ] {
        if let Count::Constant(expression, Rule { step, most, text }) = count {
            let holds = quote!(#step <= #value && #value <= #most && #value.is_multiple_of(#step));
            checks.extend(constant(expression.span(), [("check_option", quote!(#name, #holds, #text, #value))]));
        }
    }
    if let Count::Constant(expression, _) = lanes
        && service.has_flows()
    {
        let arguments = quote!(#name, #manifest.lanes >= 64, #FLOWS_NEED_LANES, #manifest.lanes);
        checks.extend(constant(expression.span(), [("check_option", arguments)]));
    }
    checks
}

fn handlers(service: &ParsedService, kernel: &Ident) -> TokenStream {
    let manifest = quote!(<#kernel as ::dwell_gpu::Service>::MANIFEST);
    let mut flows = 0usize..;
    let checks = service.handlers.iter().enumerate().map(|(index, handler)| {
        let name = full_name(kernel, &handler.name);
        // A flow's limits are the stricter ones, so they come first.
        let flow = handler.is_async().then(|| {
            let place = flows.next();
            ("check_flow", quote!(#name, &<#kernel as ::dwell_gpu::__private::PollsFlows>::FLOW_SIZES[#place]))
        });
        let event = handler.events.is_some().then(|| ("check_event", quote!(#name, &#manifest.extras[0])));
        let method = ("check_method", quote!(#name, &#manifest.methods[#index]));
        constant(handler.name.span(), flow.into_iter().chain(event).chain([method]))
    });
    checks.collect()
}

fn children(service: &ParsedService, kernel: &Ident) -> TokenStream {
    let checks = service.children.iter().enumerate().map(|(index, child)| {
        let name = full_name(kernel, &child.name);
        let sizes = quote!(<#kernel as ::dwell_gpu::__private::RunsChildren>::CHILD_SIZES[#index]);
        constant(child.name.span(), [("check_child", quote!(#name, &#sizes))])
    });
    checks.collect()
}

fn full_name(kernel: &Ident, method: &Ident) -> String {
    format!("{}::{}", kernel.unraw(), method.unraw())
}

/// A constant at `place` that calls these functions of `dwell-gpu`, each with its arguments, until one fails.
fn constant<'a>(place: Span, checks: impl IntoIterator<Item = (&'a str, TokenStream)>) -> TokenStream {
    let calls = checks.into_iter().map(|(function, arguments)| {
        let function = Ident::new(function, place);
        quote_spanned!(place=> ::dwell_gpu::__private::#function(#arguments);)
    });
    quote!(const _: () = { #(#calls)* };)
}
