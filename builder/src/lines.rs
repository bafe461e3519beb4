//! Compiles a module's code again with its source lines, for `cargo dwell inspect`. Modules themselves have none, since
//! programs embed them.
//!
//! Beside each module in its own folder the builder keeps the *program*: the crate's name, a newline, and LLVM's bitcode.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use dwell_shared::module::ModuleFile;

use crate::rust::Rust;
use crate::{in_parallel, llvm, ptx};

/// The contents of a program's file.
pub(crate) fn program(krate: &str, prepared: &[u8]) -> Vec<u8> {
    [krate.as_bytes(), b"\n", prepared].concat()
}

/// Where the program of a module file is kept.
pub(crate) fn program_path(module: &Path) -> PathBuf {
    module.with_extension("program")
}

/// A module file's image for `sm`, with each instruction at the innermost line of the user's crate that leads to it. There
/// is none if the module's program has not been kept.
///
/// # Errors
///
/// If the program is damaged, or was made by a newer Rust than the installed one.
pub fn with_lines(module: &Path, sm: u32) -> Result<Option<ModuleFile>> {
    let Ok(program) = fs::read(program_path(module)) else { return Ok(None) };
    let newline = program.iter().position(|&byte| byte == b'\n').context("its program is damaged")?;
    let krate = str::from_utf8(&program[..newline])?;
    llvm::open(&Rust::for_device()?.llvm()?)?;
    let compile = |&sm: &u32| ptx::finish(&only_lines(&llvm::generate_with_lines(&program[newline + 1..], sm, krate)?));
    Ok(in_parallel(&[sm], compile)?.pop().map(|(image, services)| ModuleFile { images: vec![image], services }))
}

/// Drops what a debugger would need besides the lines, since the passes and the assembler would treat the code differently.
///
/// LLVM gives a line only where it changes. This gives each instruction its own, which then holds whatever a pass puts before it.
fn only_lines(ptx: &str) -> String {
    let mut kept = String::new();
    let mut is_in_section = false;
    let mut location = String::new();
    for line in ptx.lines() {
        let words = Vec::from_iter(line.split([' ', '\t', ',']).filter(|word| !word.is_empty()));
        match words[..] {
            [".section", ..] => is_in_section = !line.contains('}'),
            _ if is_in_section => is_in_section = !line.contains('}'),
            [".target", target, ..] => kept += &format!(".target {target}\n"),
            [".loc", file, number, ..] if number != "0" => location = format!(".loc {file} {number} 0\n"),
            [".loc", ..] | [] => {}
            [label] if label.starts_with("$L__tmp") || label.starts_with("$L__func_") => {}
            [first, ..] => {
                let starts_statement = kept.trim_end().ends_with([';', ':']);
                if starts_statement && first.starts_with(|c: char| c == '@' || c.is_ascii_lowercase()) {
                    kept += &location;
                }
                kept.extend([line, "\n"]);
            }
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_instruction_gets_its_line_and_the_rest_of_the_debug_information_goes() {
        let given = ".target sm_80, debug\n.reg .b32 %r<2>;\n.loc 1 7 3, inlined_at 1 2 1\n$L__tmp0:\n@%p1 bra $L1;\n.loc 1 0 3\n\
                     call.uni\nf;\n.section .debug_str\n{\n.b8 1\n}\n";
        let expected = ".target sm_80\n.reg .b32 %r<2>;\n.loc 1 7 0\n@%p1 bra $L1;\n.loc 1 7 0\ncall.uni\nf;\n";
        assert_eq!(only_lines(given), expected);
    }
}
