//! Turns a logging macro into a site's text for the host, and raw arguments for the device.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Ident, LitStr, Result, Token, spanned::Spanned};

/// As many as a record of the log holds.
const MOST_ARGUMENTS: usize = 8;

pub struct Line {
    block: Option<Ident>,
    format: LitStr,
    arguments: Punctuated<Expr, Token![,]>,
}

impl Parse for Line {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let block: Option<Ident> = input.parse()?;
        if block.is_some() {
            input.parse::<Token![,]>()?;
        }
        let format = input.parse()?;
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
        Ok(Self { block, format, arguments: Punctuated::parse_terminated(input)? })
    }
}

/// The format string with plain placeholders, and each placeholder's argument and final letter.
fn split(format: &str) -> Option<(String, Vec<(&str, char)>)> {
    let mut template = String::new();
    let mut placeholders = Vec::new();
    let mut rest = format;
    while let Some((text, after)) = rest.split_once('{') {
        template += text;
        if let Some(after) = after.strip_prefix('{') {
            template += "{{";
            rest = after;
            continue;
        }
        let (inside, after) = after.split_once('}')?;
        let (argument, spec) = inside.split_once(':').unwrap_or((inside, ""));
        if spec.contains(".*") || spec.get(1..).is_some_and(|spec| spec.contains('$')) {
            return None;
        }
        let style = spec.chars().last().filter(|last| "xXobeE".contains(*last));
        template += &format!("{{:{}}}", &spec[..spec.len() - usize::from(style.is_some())]);
        placeholders.push((argument.trim(), style.unwrap_or(' ')));
        rest = after;
    }
    Some((template + rest, placeholders))
}

pub fn generate(level: u32, Line { block, format, arguments }: &Line) -> Result<TokenStream> {
    let text = format.value();
    let refuse = |message| Error::new_spanned(format, message);
    let (template, placeholders) =
        split(&text).ok_or_else(|| refuse("expected `{NAME:FORMAT}`, with a literal width and precision"))?;
    if placeholders.len() > MOST_ARGUMENTS {
        let message = format!("this log line has {} arguments, and the limit is {MOST_ARGUMENTS}", placeholders.len());
        return Err(Error::new_spanned(format, message));
    }
    let mut names = Vec::new();
    let mut values = Vec::new();
    for argument in arguments {
        let (name, value) = match argument {
            Expr::Assign(named) => (named.left.to_token_stream().to_string(), &*named.right),
            value => (String::new(), value),
        };
        names.push(name);
        values.push(quote_spanned!(value.span()=> #value));
    }
    let mut next = 0..;
    let mut shown = Vec::new();
    for &(argument, _) in &placeholders {
        let given = if argument.is_empty() { next.next() } else { argument.parse().ok() };
        shown.push(match given.or_else(|| names.iter().position(|name| name == argument)) {
            Some(place) if place < arguments.len() => place,
            Some(_) => return Err(refuse("the format string has more placeholders than there are arguments")),
            None => {
                let captured: Ident = LitStr::new(argument, format.span()).parse()?;
                values.push(quote!(#captured));
                values.len() - 1
            }
        });
    }
    let local = |place: usize| format_ident!("argument_{place}");
    let locals = (0..values.len()).map(local);
    let shown = shown.into_iter().map(local);
    let styles: String = placeholders.iter().map(|(_, style)| style).collect();
    let block = block.iter();
    Ok(quote! {
        if ::dwell_gpu::__private::is_wanted(#level) {
            if false {
                let _ = ::core::format_args!(#format, #arguments);
            }
            // Every lane works the arguments out, since one may be a collective.
            let (#(#locals,)*) = (#(::dwell_gpu::__private::Loggable::raw(#values),)*);
            if true #(&& ::dwell_gpu::__private::speaks_for(#block))* {
                let site = ::dwell_gpu::__log_site!(::core::concat!(
                    #level, "\n", ::core::file!(), "\n", ::core::line!(), "\n", #styles, "\n", #template
                ));
                ::dwell_gpu::__private::log(site, [#(#shown),*]);
            }
        }
    })
}
