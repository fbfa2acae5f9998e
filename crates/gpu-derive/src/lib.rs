//! `#[derive(Mirror)]`. Use it through `gpu-runtime`, which documents it.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Member};

/// Implements `Mirror`, so that a struct can be copied to the device together with all the data that it owns.
#[proc_macro_derive(Mirror)]
pub fn derive_mirror(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(&syn::parse_macro_input!(input as DeriveInput))
        .unwrap_or_else(Error::into_compile_error)
        .into()
}

fn expand(input: &DeriveInput) -> syn::Result<TokenStream> {
    let name = &input.ident;
    let Data::Struct(data) = &input.data else {
        return Err(Error::new(name.span(), "only a struct can be mirrored"));
    };
    if !input.generics.params.is_empty() {
        return Err(Error::new(
            input.generics.span(),
            "a mirrored struct has one C declaration, so it cannot be generic",
        ));
    }
    if data.fields.is_empty() {
        return Err(Error::new(name.span(), "C has no empty structs"));
    }

    let members: Vec<Member> = data.fields.members().collect();
    let c_names = members.iter().map(|member| match member {
        Member::Named(ident) => ident.unraw().to_string(),
        Member::Unnamed(index) => format!("_{}", index.index),
    });
    // Each path has its field's span, so that the compiler points at a field whose type cannot be mirrored.
    let traits: Vec<TokenStream> = data
        .fields
        .iter()
        .map(|syn::Field { ty, .. }| quote_spanned!(ty.span()=> <#ty as ::gpu_runtime::Mirror>))
        .collect();
    let c_name = name.unraw().to_string();
    let indices: Vec<usize> = (0..members.len()).collect();
    // This evaluates to the offsets of the fields, and the size and alignment of the struct.
    let layout = quote!(::gpu_runtime::__private::lay_out([#(#traits::LAYOUT),*]));

    Ok(quote! {
        impl ::gpu_runtime::Mirror for #name {
            const LAYOUT: (usize, usize) = #layout.1;

            fn declare(all: &mut ::gpu_runtime::__private::Declarations) -> ::std::string::String {
                all.declare_struct(#c_name, <Self as ::gpu_runtime::Mirror>::LAYOUT.0, &[#((#c_names, #traits::declare)),*])
            }

            fn announce(all: &mut ::gpu_runtime::__private::Declarations) -> ::std::string::String {
                all.announce_struct(#c_name, <Self as ::gpu_runtime::Mirror>::declare)
            }

            fn pack<'a>(&'a self, packer: &mut ::gpu_runtime::__private::Packer<'a>, at: usize) {
                let offsets = const { #layout.0 };
                #(#traits::pack(&self.#members, packer, at + offsets[#indices]);)*
            }

            fn unpack(&mut self, unpacker: &mut ::gpu_runtime::__private::Unpacker<'_>, at: usize) -> ::gpu_runtime::Result<()> {
                let offsets = const { #layout.0 };
                #(#traits::unpack(&mut self.#members, unpacker, at + offsets[#indices])?;)*
                ::std::result::Result::Ok(())
            }
        }
    })
}
