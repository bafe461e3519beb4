//! Writes the `Portable` implementation of a struct, field by field.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Data, DeriveInput, Result, parse_quote, spanned::Spanned};

use crate::syntax::refuse;

pub fn derive(input: &DeriveInput) -> Result<TokenStream> {
    let name = &input.ident;
    let Data::Struct(data) = &input.data else { return refuse(name, "only a struct can derive `Portable`") };
    let members = Vec::from_iter(data.fields.members());
    let types = data.fields.iter().map(|field| &field.ty);
    let portables = Vec::from_iter(types.map(|ty| quote_spanned!(ty.span()=> <#ty as ::dwell_gpu::Portable>)));
    let mut generics = input.generics.clone();
    generics.type_params_mut().for_each(|parameter| parameter.bounds.push(parse_quote!(::dwell_gpu::__private::Pod)));
    let (parameters, arguments, bounds) = generics.split_for_impl();
    Ok(quote! {
        #[allow(unused_variables, unused_unsafe)]
        unsafe impl #parameters ::dwell_gpu::Portable for #name #arguments #bounds {
            #[inline(always)]
            unsafe fn write_to(self, place: *mut Self) {
                // A reference to a field of a packed struct does not compile, so each field is aligned.
                let _ = (#(&self.#members,)*);
                unsafe { #(#portables::write_to(self.#members, &raw mut (*place).#members);)* }
            }

            #[inline(always)]
            fn arrived(self) -> Self {
                Self { #(#members: #portables::arrived(self.#members)),* }
            }
        }
    })
}
