//! Reads the options of `#[service]`.

use proc_macro2::TokenStream;
use syn::meta::ParseNestedMeta;
use syn::parse::Parser;
use syn::{Error, Ident, LitInt, Result, Type};

pub struct ServiceOptions {
    pub lanes: usize,
    /// A raw kernel's shared type.
    pub raw: Option<Type>,
    pub workers: usize,
    pub flows: Option<usize>,
    pub grid_lanes: usize,
}

/// Stands for all the workers that fit, as in the manifest.
const ALL: usize = u32::MAX as usize;

pub fn parse(tokens: TokenStream) -> Result<ServiceOptions> {
    let mut options = ServiceOptions { lanes: 128, raw: None, workers: 0, flows: None, grid_lanes: 0 };
    let parser = syn::meta::parser(|option| {
        let lanes = |name| number(&option, 32, 1024, &format!("`{name}` must be a multiple of 32, from 32 to 1024"));
        match option.path.get_ident().map(Ident::to_string).unwrap_or_default().as_str() {
            "lanes" => options.lanes = lanes("lanes")?,
            "grid_lanes" => options.grid_lanes = lanes("grid_lanes")?,
            "raw" => options.raw = Some(option.value()?.parse()?),
            "flows" => options.flows = Some(number(&option, 1, 32, "`flows` must be from 1 to 32")?),
            "workers" if option.input.peek2(Ident) => {
                let word: Ident = option.value()?.parse()?;
                options.workers =
                    if word == "all" { ALL } else { return Err(option.error("expected a number or `all`")) };
            }
            "workers" => options.workers = number(&option, 1, 512, "`workers` must be `all`, or from 1 to 512")?,
            _ => {
                return Err(option
                    .error("unknown option; `#[service]` takes `lanes`, `workers`, `flows`, `grid_lanes` and `raw`"));
            }
        }
        Ok(())
    });
    parser.parse2(tokens)?;
    Ok(options)
}

/// A multiple of `step`, from `step` to `most`.
fn number(option: &ParseNestedMeta<'_>, step: usize, most: usize, rule: &str) -> Result<usize> {
    let literal: LitInt = option.value()?.parse()?;
    let number: usize = literal.base10_parse()?;
    if (step..=most).contains(&number) && number.is_multiple_of(step) {
        Ok(number)
    } else {
        Err(Error::new_spanned(literal, rule))
    }
}
