//! `cargo dwell stub` and `cargo dwell header`: a module's services, declared for Python and for C.

mod c_calls;
mod c_types;
mod catalog;
mod python;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use xshell::Shell;

use self::catalog::Catalog;
pub use self::python::is_python_keyword;
use crate::modules;

pub enum Language {
    Python,
    C,
}

/// Prints the declarations of all the services in a module file, or in those that the project has built.
pub fn print(sh: &Shell, file: Option<PathBuf>, language: Language) -> Result<()> {
    let mut listings = Vec::new();
    for file in modules::chosen(sh, file)? {
        listings.extend(modules::read(&file)?.services);
    }
    let catalog = Catalog::new(listings)?;
    let mut text = String::new();
    match language {
        Language::Python => python::write(&mut text, &catalog),
        Language::C => c_calls::write(&mut text, &catalog),
    }?;
    Ok(io::stdout().write_all(text.as_bytes())?)
}
