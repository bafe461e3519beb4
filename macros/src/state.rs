//! Writes the `State` implementation of a struct, field by field.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Data, DeriveInput, Error, Ident, Result, spanned::Spanned};

use crate::describe::layout_of;
use crate::syntax::{doc_text, spelling, wrapped};

pub fn derive(input: &DeriveInput) -> Result<TokenStream> {
    let name = &input.ident;
    let Data::Struct(data) = &input.data else {
        return Err(Error::new_spanned(name, "only a struct can derive `State`"));
    };
    let members: Vec<_> = data.fields.members().collect();
    let states: Vec<_> = (data.fields.iter().map(|field| &field.ty))
        .map(|ty| quote_spanned!(ty.span()=> <#ty as ::dwell_gpu::State>))
        .collect();
    // Two `Pod` types of one size differ only in their spelling.
    let labels =
        members.iter().zip(&data.fields).map(|(member, field)| format!("{}:{}", spelling(member), spelling(&field.ty)));
    // At each field, so that the error for one that is aligned too strictly has its line.
    let [on_chip, uniform, per_lane] = ["ON_CHIP", "UNIFORM", "PER_LANE"].map(|size| {
        let sizes = data.fields.iter().zip(&states).map(|(field, state)| {
            let size = Ident::new(size, field.ty.span());
            quote_spanned!(field.ty.span()=> #state::#size)
        });
        quote!(0 #(+ #sizes)*)
    });
    let fields = members.iter().zip(&data.fields).zip(&states).map(|((member, field), state)| {
        let [name, ty] = [spelling(member), spelling(&field.ty)];
        let element =
            ["OnChip", "PerLane", "Kept", "SharedBuffer"].into_iter().find_map(|holder| wrapped(&field.ty, holder));
        let layout = layout_of(element.as_ref().unwrap_or(&field.ty));
        quote_spanned!(field.ty.span()=> ::dwell_gpu::__private::StateField {
            name: #name,
            ty: #ty,
            uniform: #state::UNIFORM,
            per_lane: #state::PER_LANE,
            has_offset: #state::HAS_OFFSET,
            layout: #layout,
            fields: #state::FIELDS,
        })
    });
    let doc = doc_text(&input.attrs);
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    Ok(quote! {
        #[allow(unused_variables, unused_unsafe)]
        unsafe impl #parameters ::dwell_gpu::State for #name #arguments #bounds {
            const LAYOUT: u64 = ::dwell_gpu::__private::Hash::NEW #(.text(#labels).number(#states::LAYOUT))* .0;
            const DOC: &'static str = #doc;
            const FIELDS: &'static [::dwell_gpu::__private::StateField] = &[#(#fields),*];
            const ON_CHIP: usize = #on_chip;
            const UNIFORM: usize = #uniform;
            const PER_LANE: usize = #per_lane;

            #[inline(always)]
            unsafe fn save(&self, store: &mut ::dwell_gpu::__private::Store) {
                unsafe { #(#states::save(&self.#members, store);)* }
            }

            #[inline(always)]
            unsafe fn restore(store: &mut ::dwell_gpu::__private::Store) -> Self {
                unsafe { Self { #(#members: #states::restore(store)),* } }
            }
        }
    })
}
