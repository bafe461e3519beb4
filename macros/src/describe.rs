//! Writes the layouts of types: the `Describe` implementation of a struct or an enum, and the look-up of any type's.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{
    ConstParam, Data, DeriveInput, Field, GenericParam, Member, Result, TypeParam, Variant, ext::IdentExt, parse_quote,
};

use crate::syntax::{doc_text, refuse};

/// The expression for a type's layout, which is that of plain bytes unless the type implements `Describe`.
pub fn layout_of(ty: impl ToTokens) -> TokenStream {
    quote!({
        #[allow(unused_imports)]
        use ::dwell_gpu::__private::AsBytes as _;
        <::dwell_gpu::__private::LayoutOf<#ty>>::FOUND
    })
}

pub fn derive(input: &DeriveInput) -> Result<TokenStream> {
    let ty = &input.ident;
    let name = ty.unraw().to_string();
    let doc = doc_text(&input.attrs);
    let contents = match &input.data {
        Data::Struct(data) => {
            let fields = data.fields.members().zip(&data.fields).map(field);
            let arguments = input.generics.params.iter().filter_map(|parameter| match parameter {
                GenericParam::Type(TypeParam { ident, .. }) => {
                    Some(quote!(Type(<#ident as ::dwell_gpu::Describe>::TYPE_LAYOUT)))
                }
                GenericParam::Const(ConstParam { ident, .. }) => Some(quote!(Constant(#ident as u64))),
                GenericParam::Lifetime(_) => None,
            });
            let arguments = quote!(&[#(::dwell_gpu::__private::TypeArgument::#arguments),*]);
            quote!(Struct { name: #name, arguments: #arguments, doc: #doc, fields: &[#(#fields),*] })
        }
        Data::Enum(data) => {
            let variants = data.variants.iter().map(variant).collect::<Result<Vec<_>>>()?;
            quote!(Enum { name: #name, doc: #doc, variants: &[#(#variants),*] })
        }
        Data::Union(_) => return refuse(ty, "only a struct or an enum can derive `Describe`"),
    };
    let mut generics = input.generics.clone();
    generics.type_params_mut().for_each(|parameter| parameter.bounds.push(parse_quote!(::dwell_gpu::Describe)));
    let (parameters, arguments, bounds) = generics.split_for_impl();
    Ok(quote! {
        impl #parameters ::dwell_gpu::Describe for #ty #arguments #bounds {
            const TYPE_LAYOUT: &'static ::dwell_gpu::__private::TypeLayout =
                &::dwell_gpu::__private::TypeLayout::of::<Self>(::dwell_gpu::__private::Contents::#contents);
        }
    })
}

fn field((member, field): (Member, &Field)) -> TokenStream {
    let name = match &member {
        Member::Named(name) => name.unraw().to_string(),
        Member::Unnamed(place) => format!("_{}", place.index),
    };
    let doc = doc_text(&field.attrs);
    let layout = layout_of(&field.ty);
    let offset = quote!(::core::mem::offset_of!(Self, #member));
    quote!(::dwell_gpu::__private::FieldLayout { name: #name, doc: #doc, offset: #offset, layout: #layout })
}

fn variant(Variant { attrs, ident, fields, .. }: &Variant) -> Result<TokenStream> {
    if !fields.is_empty() {
        return refuse(fields, "a variant with fields cannot be described; use a struct with a field for the kind");
    }
    let name = ident.unraw().to_string();
    let doc = doc_text(attrs);
    Ok(quote!(::dwell_gpu::__private::VariantLayout { name: #name, doc: #doc, discriminant: Self::#ident {} as i128 }))
}
