//! From either compiler's PTX to the PTX of a module file: it is parsed once, then checked, repaired, guarded and
//! pruned. Each pass has a file, which names the fault that it mends.

mod byte_parameters;
mod checks;
mod control_flow;
mod counters;
mod failed_checks;
pub mod hopper;
mod launch_bounds;
mod narrow_stores;
mod negation;
mod recursion;
mod registers;
mod rotations;
mod stack_guard;
mod traps;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use dwell_shared::manifest::SYMBOL_PREFIX;
use dwell_shared::module::ptx::{CallGraph, Instruction, Ptx, Statement};
use dwell_shared::module::{Image, Listing};

const OLDEST_SM: u32 = 70;
const SOURCE_NOTE: &str = "// Defined in the source: ";

/// A comment that tells [`finish`] where a function is defined.
pub fn source_note(symbol: &str, file: &str, line: u32) -> String {
    format!("{SOURCE_NOTE}{symbol} {line} {file}\n")
}

/// The file and line of each function that has a note.
fn sources(text: &str) -> BTreeMap<String, (&str, u32)> {
    let notes = text.rsplit(SOURCE_NOTE).filter_map(|note| {
        let (symbol, place) = note.lines().next()?.split_once(' ')?;
        let (line, file) = place.split_once(' ')?;
        // PTX has no dots in its names, and LLVM writes this instead.
        Some((symbol.replace('.', "_$_"), (file, line.parse().ok()?)))
    });
    notes.collect()
}

/// The image that a compiler's PTX becomes, and the services in it.
pub fn finish(text: &str) -> Result<(Image, Vec<Listing>)> {
    let mut ptx = Ptx::parse(text);
    let sm = target(&ptx)?;
    let services = manifests(&ptx, sm)?;
    let symbols = Vec::from_iter(services.iter().flat_map(Listing::symbols));

    let graph = CallGraph::new(&ptx, symbols.iter().map(String::as_str));
    checks::refuse(&ptx, &graph, &services)?;
    let of_services = graph.functions().map(String::from).collect();
    traps::report_instead(&mut ptx, &of_services)?;
    // This comes first, since the copies of a report hide registers by others of the same names.
    ptx.items.iter_mut().filter_map(|item| item.body.as_mut()).for_each(counters::narrow);
    failed_checks::inline_reports(&mut ptx, &of_services);
    stack_guard::insert(&mut ptx, &services, &sources(text))?;
    launch_bounds::insert(&mut ptx, &services)?;
    recursion::repair(&mut ptx);

    let kernels = ptx.functions().filter(|function| function.is_kernel()).map(|kernel| &kernel.name);
    let mut ptx = ptx.pruned(kernels.chain(&symbols).map(String::as_str));
    for body in ptx.items.iter_mut().filter_map(|item| item.body.as_mut()) {
        byte_parameters::repair(body);
        narrow_stores::repair(body);
        negation::repair(body);
        rotations::repair(body);
    }
    hopper::linger_before_exits(&mut ptx);
    Ok((Image { sm, ptx: ptx.to_string() }, services))
}

fn target(ptx: &Ptx) -> Result<u32> {
    let target = ptx.directive(".target sm_");
    let sm = target.and_then(|target| target.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
    let sm = sm.context("it is not PTX, since it has no `.target`")?;
    ensure!(sm >= OLDEST_SM, "it is for sm_{sm}, and dwell needs sm_{OLDEST_SM} or newer; set `CudaBuilder::arch`");
    Ok(sm)
}

/// Each manifest is a byte array with a known prefix to its name.
fn manifests(ptx: &Ptx, sm: u32) -> Result<Vec<Listing>> {
    let arrays = ptx.items.iter().filter(|item| item.name.starts_with(SYMBOL_PREFIX));
    let arrays = Image { sm, ptx: arrays.flat_map(|array| [&array.head, "\n"]).collect() };
    arrays.texts(SYMBOL_PREFIX).map(|text| Ok(Listing::parse(&text.context("a manifest is not text")?)?)).collect()
}

/// Replaces each instruction for which `replacement` gives code.
fn rewrite(body: &mut Vec<Statement>, mut replacement: impl FnMut(Instruction<'_>) -> Option<String>) {
    for statement in std::mem::take(body) {
        match statement.instruction().and_then(&mut replacement) {
            Some(code) => body.extend(Statement::parse(&code)),
            None => body.push(statement),
        }
    }
}

/// Raises the file's version of PTX to this one, unless it is later.
fn raise_version(ptx: &mut Ptx, (major, minor): (u32, u32)) {
    let number =
        |text: &str| text.split_once('.').and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
    if ptx.directive(".version").and_then(number) < Some((major, minor)) {
        let directives = ptx.items.iter_mut().filter(|item| item.head.starts_with(".version"));
        directives.for_each(|directive| directive.head = format!(".version {major}.{minor}"));
    }
}

/// Declares a function of `dwell-gpu` at the top of the file, for code that a pass adds to call.
fn declare_runtime_function(ptx: &mut Ptx, name: &str) -> Result<()> {
    let function = ptx.functions().find(|function| function.name == name);
    let function = function
        .with_context(|| format!("it is not the PTX of a crate that uses dwell-gpu, since it lacks `{name}`"))?;
    ptx.declare(&format!("{};", function.head));
    Ok(())
}

#[cfg(test)]
mod assembler;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_files_are_refused() {
        for (text, reason) in [
            ("fn main() {}", "not PTX"),
            (".version 8.8\n.target sm_61\n", "it is for sm_61, and dwell needs sm_70"),
            (".version 8.8\n.target sm_90a, debug\n", "not the PTX of a crate that uses dwell-gpu"),
        ] {
            assert!(finish(text).unwrap_err().to_string().contains(reason), "{text}");
        }
    }

    #[test]
    fn source_notes_read_back_under_the_names_that_ptx_has() {
        let text = ["ret;\n".into(), source_note("a..b", "my src/lib.rs", 7), source_note("c", "c.rs", 1)].concat();
        assert_eq!(sources(&text), [("a_$__$_b".into(), ("my src/lib.rs", 7)), ("c".into(), ("c.rs", 1))].into());
    }
}
