//! Reads the options of `#[service]`.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::meta::ParseNestedMeta;
use syn::parse::{Parse, ParseStream, Parser};
use syn::{Attribute, Expr, ExprLit, Ident, Lit, Result, Token, Type, parenthesized};

use crate::syntax::refuse;

pub struct ServiceOptions {
    pub lanes: Count,
    /// A raw kernel's shared type.
    pub raw: Option<Type>,
    pub workers: Count,
    pub flows: Count,
    pub grid_lanes: Count,
    pub instances: Vec<NamedInstance>,
}

/// The value of a numeric option.
pub enum Count {
    /// A literal that keeps the option's rule, or a default. Zero means that the option was left out.
    Known(usize),
    /// Only the compiler can work it out, so generated code checks the rule.
    Constant(Box<Expr>, &'static Rule),
}

/// An option takes the multiples of `step`, from `step` to `most`.
pub struct Rule {
    pub step: usize,
    pub most: usize,
    pub text: &'static str,
}

/// One `Name = Type<..>` of `instances(..)`.
pub struct NamedInstance {
    pub docs: Vec<Attribute>,
    pub name: Ident,
    pub ty: Type,
}

const LANES: Rule = Rule { step: 32, most: 1024, text: "`lanes` must be a multiple of 32, from 32 to 1024" };
const GRID_LANES: Rule = Rule { text: "`grid_lanes` must be a multiple of 32, from 32 to 1024", ..LANES };
const FLOWS: Rule = Rule { step: 1, most: 32, text: "`flows` must be from 1 to 32" };
const WORKERS: Rule = Rule { step: 1, most: 512, text: "`workers` must be `all`, or from 1 to 512" };

/// Stands for all the workers that fit, as in the manifest.
const ALL: usize = u32::MAX as usize;

pub fn parse(tokens: TokenStream) -> Result<ServiceOptions> {
    let mut options = ServiceOptions {
        lanes: Count::Known(128),
        raw: None,
        workers: Count::Known(0),
        flows: Count::Known(0),
        grid_lanes: Count::Known(0),
        instances: Vec::new(),
    };
    let parser = syn::meta::parser(|option| {
        match option.path.get_ident().map(Ident::to_string).unwrap_or_default().as_str() {
            "lanes" => options.lanes = count(value(&option)?, &LANES)?,
            "grid_lanes" => options.grid_lanes = count(value(&option)?, &GRID_LANES)?,
            "raw" => options.raw = Some(option.value()?.parse()?),
            "flows" => options.flows = count(value(&option)?, &FLOWS)?,
            "workers" => {
                options.workers = match value(&option)? {
                    Expr::Path(word) if word.path.is_ident("all") => Count::Known(ALL),
                    number => count(number, &WORKERS)?,
                }
            }
            "instances" => {
                let list;
                parenthesized!(list in option.input);
                options.instances.extend(list.parse_terminated(NamedInstance::parse, Token![,])?);
            }
            _ => {
                return Err(option.error(
                    "unknown option; `#[service]` takes `lanes`, `workers`, `flows`, `grid_lanes`, `raw` and `instances`",
                ));
            }
        }
        Ok(())
    });
    parser.parse2(tokens)?;
    Ok(options)
}

/// What follows the `=`, without the invisible groups that `macro_rules!` wraps it in.
fn value(option: &ParseNestedMeta<'_>) -> Result<Expr> {
    let mut value = option.value()?.parse()?;
    while let Expr::Group(group) = value {
        value = *group.expr;
    }
    Ok(value)
}

fn count(value: Expr, rule: &'static Rule) -> Result<Count> {
    let Expr::Lit(ExprLit { lit: Lit::Int(literal), .. }) = &value else {
        return Ok(Count::Constant(value.into(), rule));
    };
    let number: usize = literal.base10_parse()?;
    if (rule.step..=rule.most).contains(&number) && number.is_multiple_of(rule.step) {
        Ok(Count::Known(number))
    } else {
        refuse(literal, rule.text)
    }
}

impl Count {
    pub fn is_given(&self) -> bool {
        !matches!(self, Self::Known(0))
    }
}

impl ToTokens for Count {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        match self {
            Self::Known(number) => number.to_tokens(tokens),
            Self::Constant(expression, _) => expression.to_tokens(tokens),
        }
    }
}

impl Parse for NamedInstance {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let docs = input.call(Attribute::parse_outer)?;
        if let Some(other) = docs.iter().find(|attribute| !attribute.path().is_ident("doc")) {
            return refuse(other, "an instance takes a doc comment, and no other attribute");
        }
        if !input.peek2(Token![=]) {
            return Err(input.error("an instance needs a name, as in `instances(Small = Network<4>)`"));
        }
        let name = input.parse()?;
        input.parse::<Token![=]>()?;
        Ok(Self { docs, name, ty: input.parse()? })
    }
}
