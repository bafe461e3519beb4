//! Writes the random programs, and compiles the library for the GPU.
//!
//! The build for the GPU runs this script again, with the same environment, and so gets the same programs.

#[allow(dead_code, unused_imports, reason = "shrinking is for the binary")]
mod generator;

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Error, Result};
use generator::{COUNT_VARIABLE, LIST_VARIABLE, Recipe, SEED_VARIABLE};

const PROGRAMS_PER_SHARD: usize = 100;

fn main() -> Result<()> {
    let count = number(COUNT_VARIABLE, 60)?;
    let seed = number(SEED_VARIABLE, 1)?;
    let recipes: Vec<Recipe> = match variable(LIST_VARIABLE) {
        Some(path) => {
            println!("cargo::rerun-if-changed={path}");
            let list = fs::read_to_string(&path).with_context(|| format!("cannot read {path} for {LIST_VARIABLE}"))?;
            list.split_whitespace().map(str::parse).collect::<Result<_, _>>().map_err(Error::msg)?
        }
        None => {
            println!("cargo::rustc-env=BUILT_SERIES={seed}:{count}");
            generator::series(seed, count).collect()
        }
    };
    println!("cargo::rustc-env=BUILT_FEATURES={}", env::var("CARGO_CFG_FEATURE")?);

    let path = Path::new(&env::var("OUT_DIR")?).join("programs.rs");
    let source = shards(&recipes);
    if !fs::read_to_string(&path).is_ok_and(|old| old == source) {
        fs::write(path, source)?;
    }
    dwell_builder::build();
    Ok(())
}

fn shards(recipes: &[Recipe]) -> String {
    let mut source = String::from("shards! {\n");
    for (i, recipes) in recipes.chunks(PROGRAMS_PER_SHARD).enumerate() {
        let cases: String = recipes.iter().map(Recipe::source).collect();
        source += &format!(
            "mod shard_{i} {{\n#![allow(unused, unused_comparisons, invalid_nan_comparisons, clippy::all)]\nuse super::*;\n\
             shard! {{\nPrograms{i}, \"\";\n{cases}}}\n}}\n"
        );
    }
    source + "}\n"
}

fn variable(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn number(name: &str, default: u32) -> Result<u32> {
    variable(name).map_or(Ok(default), |text| text.parse().with_context(|| format!("{name} is `{text}`, not a number")))
}
