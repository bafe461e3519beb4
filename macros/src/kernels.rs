//! Writes what each kernel has for itself: its names, its embedded module and its entry points.
//!
//! A plain service has these in its `Service` implementation. A generic one takes them from `Instance`, which is
//! implemented for each listed type.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{GenericParam, Type, ext::IdentExt};

use crate::generics::ParsedKernel;
use crate::model::ParsedService;
use crate::options::NamedInstance;
use crate::syntax::spelling;
use crate::{interface, manifest};

/// The items that go in the `Service` implementation, and those that stand beside it.
pub fn generate(service: &ParsedService) -> (TokenStream, TokenStream) {
    let mut beside = TokenStream::new();
    let (manifest, layouts, module, grid) = if service.is_generic() {
        let names = quote!(<Self as ::dwell_gpu::Instance>::INSTANCE_NAMES);
        let mut types = Vec::new();
        let manifest = manifest::generate(service, quote!(#names.service), quote!(#names.entry), &mut |ty| {
            let index = types.len();
            types.push(ty.clone());
            quote!(#names.types[#index])
        });
        let instances = service.kernels.iter().zip(&service.options.instances);
        let instances = instances.map(|(kernel, named)| instance(service, kernel, named, &types));
        let aliases = service.options.instances.iter().map(|named| alias(service, named));
        let projections = interface::projections(service);
        beside.extend(quote!(#(#aliases)* const _: () = { #projections #(#instances)* };));
        (
            quote!(#names.distinguish(#manifest)),
            quote!(#names.layouts),
            quote!(<Self as ::dwell_gpu::Instance>::INSTANCE_MODULE),
            quote!(<Self as ::dwell_gpu::Instance>::instance_grid_entry()),
        )
    } else {
        let kernel = &service.kernels[0];
        let name = kernel.name.unraw().to_string().into_token_stream();
        let spell = &mut |ty: &Type| kernel.spelling(ty).into_token_stream();
        let manifest = manifest::generate(service, name, entry(kernel).into_token_stream(), spell);
        (manifest, interface::layouts(service, kernel), module(kernel), grid_entry(service, kernel))
    };
    beside.extend(service.kernels.iter().map(|kernel| {
        let name = &kernel.name;
        let entry = entry(kernel);
        quote!(::dwell_gpu::__entry!(#name, #entry);)
    }));
    let interface = interface::generate(service, layouts);
    let items = quote! {
        const MANIFEST: ::dwell_gpu::__private::Manifest =
            ::dwell_gpu::__private::Manifest { interface: #interface, ..#manifest };

        const MODULE: ::core::option::Option<&'static [u8]> = #module;

        #[inline(always)]
        fn grid_entry() -> ::core::option::Option<::dwell_gpu::__private::GridEntry> {
            #grid
        }
    };
    (items, beside)
}

/// The type alias that names an instance.
fn alias(service: &ParsedService, NamedInstance { docs, name, ty }: &NamedInstance) -> TokenStream {
    let default_doc = docs.is_empty().then(|| {
        let doc = format!("An instance of the service `{}`, with a kernel of its own.", service.name);
        quote!(#[doc = #doc])
    });
    quote! {
        #(#docs)*
        #default_doc
        #[allow(private_interfaces)]
        pub type #name = #ty;
    }
}

/// An instance's implementation of `Instance`. `types` are those that the manifest names.
fn instance(service: &ParsedService, kernel: &ParsedKernel, named: &NamedInstance, types: &[Type]) -> TokenStream {
    let NamedInstance { name, ty, .. } = named;
    let text = name.unraw().to_string();
    let entry = entry(kernel);
    let types = types.iter().map(|ty| kernel.spelling(ty));
    let type_arguments = kernel.arguments.iter().filter(|(parameter, _)| matches!(parameter, GenericParam::Type(_)));
    let type_arguments = Vec::from_iter(type_arguments.map(|(_, argument)| spelling(argument))).join(",");
    let layouts = interface::layouts(service, kernel);
    let module = module(kernel);
    let grid = grid_entry(service, kernel);
    let is_instance = quote_spanned!(name.span()=> impl ::dwell_gpu::Instance for #ty);
    quote! {
        unsafe #is_instance {
            const INSTANCE_NAMES: ::dwell_gpu::__private::InstanceNames = ::dwell_gpu::__private::InstanceNames {
                service: #text,
                entry: #entry,
                type_arguments: #type_arguments,
                types: &[#(#types),*],
                layouts: #layouts,
            };

            const INSTANCE_MODULE: ::core::option::Option<&'static [u8]> = #module;

            #[inline(always)]
            fn instance_grid_entry() -> ::core::option::Option<::dwell_gpu::__private::GridEntry> {
                #grid
            }
        }
    }
}

/// The kernel's symbol.
fn entry(kernel: &ParsedKernel) -> String {
    format!("dwell_{}_{}", std::env::var("CARGO_CRATE_NAME").unwrap_or_default(), kernel.name.unraw())
}

/// The expression for the kernel's module file, if the build has made one.
fn module(kernel: &ParsedKernel) -> TokenStream {
    // `dwell_builder::build` sets the variable.
    match std::env::var("DWELL_MODULES").map(|folder| format!("{folder}/{}.dwell", entry(kernel))) {
        Ok(path) if std::path::Path::new(&path).exists() => quote!(::core::option::Option::Some({
            // A static, since each use of a constant could copy it.
            static MODULE: [u8; ::core::include_bytes!(#path).len()] = *::core::include_bytes!(#path);
            &MODULE
        })),
        _ => quote!(::core::option::Option::None),
    }
}

/// The expression for the kernel that runs its child grids, if it has any.
fn grid_entry(service: &ParsedService, kernel: &ParsedKernel) -> TokenStream {
    let name = &kernel.name;
    let entry = entry(kernel);
    if service.options.grid_lanes.is_given() {
        quote!(::core::option::Option::Some(::dwell_gpu::__grid_entry!(#name, #entry)))
    } else {
        quote!(::core::option::Option::None)
    }
}
