//! Makes the image for sm_90, which only a service that uses the bulk copy engine has.
//!
//! `dwell-gpu` writes those instructions as comments with a mark, so the image is the newest other one without the marks.

use dwell_shared::module::ModuleFile;
use dwell_shared::module::ptx::{Item, Ptx};

const SM: u32 = 90;
const MARK: &str = "// sm_90:";
const BULK_COPY: &str = "cp.async.bulk";
/// The first version of PTX with that instruction, as a number to compare and as it is written.
const VERSION: (f32, &str) = (8.0, ".version 8.0");

/// The text of the image, if this PTX has a use for one.
pub fn derive(ptx: &str) -> Option<String> {
    let is_old = |version: &str| version.trim().parse().is_ok_and(|version: f32| version < VERSION.0);
    let raise = |line: &str| match line.split_once(' ') {
        Some((".version", version)) if is_old(version) => VERSION.1.into(),
        Some((".target", _)) => format!(".target sm_{SM}"),
        _ => line.replace(MARK, ""),
    };
    ptx.contains(BULK_COPY).then(|| ptx.lines().map(|line| raise(line) + "\n").collect())
}

/// Has a lane that ends early, as after a panic, wait a millisecond first. Its copies must land before the block gives up its
/// on-chip memory, and they take some microseconds.
pub fn linger_before_exits(ptx: &mut Ptx) {
    let copies = |item: &Item| item.body.iter().flatten().any(|statement| statement.text().contains(BULK_COPY));
    let has_copies = ptx.items.iter().any(copies);
    // A kernel with copies under way may end a lane inside any function that it calls, so every function lingers too.
    let at_risk = ptx.items.iter_mut().filter(|item| if item.is_kernel() { copies(item) } else { has_copies });
    for body in at_risk.filter_map(|item| item.body.as_mut()) {
        super::rewrite(body, |exit| {
            let nap = format!("{}nanosleep.u32 250000;", exit.guard);
            (exit.opcode == "exit").then(|| format!("{}{}exit;", nap.repeat(4), exit.guard))
        });
    }
}

/// Takes the image out of a module whose services do not need it.
pub fn drop_if_unused(module: &mut ModuleFile) {
    let has_other = module.images.iter().any(|image| image.sm < SM);
    module.images.retain(|image| !has_other || image.sm != SM || image.ptx.contains(BULK_COPY));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exits_linger_in_kernels_with_bulk_copies_and_in_functions() {
        let lingering = |copy: &str| {
            let mut ptx =
                Ptx::parse(&format!(".func f() {{ exit; }} .entry a() {{ {copy} exit; }} .entry b() {{ exit; }}"));
            linger_before_exits(&mut ptx);
            Vec::from_iter(ptx.functions().map(|item| item.instructions().any(|one| one.operation() == "nanosleep")))
        };
        assert_eq!(lingering("cp.async.bulk [a], [b];"), [true, true, false]);
        assert_eq!(lingering(""), [false; 3]);
    }

    #[test]
    fn only_a_program_with_bulk_copies_gets_the_image() {
        let file = |version: &str, sm, code: &str| format!(".version {version}\n.target sm_{sm}\n\t{code} [a], [b];\n");
        assert_eq!(derive(&file("7.0", 80, "cp.async.cg")), None);
        assert_eq!(derive(&file("7.0", 80, "// sm_90: cp.async.bulk")), Some(file("8.0", 90, " cp.async.bulk")));
        assert_eq!(derive(&file("8.8", 80, "// sm_90: cp.async.bulk")), Some(file("8.8", 90, " cp.async.bulk")));
    }
}
