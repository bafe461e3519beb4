//! Checks the compiler's PTX, and reads the manifests out of it.

use anyhow::{Context, Result, bail};
use dwell_shared::manifest::SYMBOL_PREFIX;
use dwell_shared::module::{Image, Listing};

/// Drops comments and padding, and shortens labels, since programs embed the text.
pub fn tidy(ptx: &str) -> String {
    let words = ptx.lines().map(|line| line.split("//").next().unwrap_or_default().split_whitespace());
    words
        .map(|words| Vec::from_iter(words).join(" ").replace(", ", ",").replace("$L__BB", "$L"))
        .filter(|line| !line.is_empty())
        .map(|line| line + "\n")
        .collect()
}

/// Refuses what the driver would refuse later, or what would hang.
pub fn check(ptx: &str) -> Result<()> {
    let code: String = ptx.lines().flat_map(|line| [line.split("//").next().unwrap_or_default(), "\n"]).collect();
    for statement in code.split([';', '{', '}']) {
        let words = || statement.split_whitespace();
        // The host links the device runtime, which launches child grids.
        let is_known = || words().any(|word| word == ".shared") || declared_name(statement).starts_with("__cudaCDP2");
        if words().any(|word| word == ".extern") && !is_known() {
            let name = declared_name(statement);
            if ["malloc", "free", "vprintf", "__assertfail"].contains(&name) || name.contains("rust_no_alloc_shim") {
                bail!(
                    "it needs `{name}`, and a service may not allocate, print or assert through CUDA; \
                     use buffers, `dwell_gpu::info!` and the `assert!` of `core`"
                );
            }
            bail!(
                "it needs `{name}`, which nothing defines. The GPU has no C library; \
                 for mathematics use the `libm` crate"
            );
        }
        if let Some(barrier) = words().find(|word| is_aligned_barrier(word)) {
            bail!(
                "it has the aligned barrier `{barrier}`, which hangs if lanes reach it apart or one has panicked; \
                 use the collectives of `Block`"
            );
        }
    }
    Ok(())
}

fn is_aligned_barrier(opcode: &str) -> bool {
    match opcode.split_once('.') {
        Some(("bar", rest)) => !rest.starts_with("warp"),
        Some(("barrier", rest)) => rest.contains("aligned"),
        _ => false,
    }
}

/// The name in a declaration such as `.extern .func (.param .b32 result) sinf (.param .b32 x)`.
fn declared_name(declaration: &str) -> &str {
    let declaration = declaration.split_once(".extern").map_or(declaration, |(_, rest)| rest);
    let outside_brackets = declaration.split(['(', ')']).step_by(2).flat_map(str::split_whitespace);
    let mut names = outside_brackets.filter(|word| !word.starts_with(|c: char| c == '.' || c.is_ascii_digit()));
    names.next().and_then(|name| name.split('[').next()).unwrap_or(declaration)
}

/// The manifests, each of which is a byte array with a known prefix to its name.
pub fn manifests(image: &Image) -> Result<Vec<Listing>> {
    image.texts(SYMBOL_PREFIX).map(|text| Ok(Listing::parse(&text.context("a manifest is not text")?)?)).collect()
}

/// Tells the assembler each kernel's block size, so that it takes as many registers as that allows
/// and no more. Rust has no attribute for this.
pub fn bound_launches(image: &mut Image, services: &[Listing]) -> Result<()> {
    let grids = services.iter().filter_map(|service| Some((service.grid_entry()?, service.team.grid_lanes as u32)));
    for (entry, lanes) in services.iter().map(|service| (service.entry.clone(), service.lanes)).chain(grids) {
        let start = image.ptx.find(&format!(".entry {entry}("));
        let body = start.and_then(|start| Some(start + image.ptx[start..].find('{')?));
        let body = body.with_context(|| format!("the PTX has no kernel `{entry}`"))?;
        image.ptx.insert_str(body, &format!(".maxntid {lanes}, 1, 1\n.minnctapersm 1\n"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::check;

    #[test]
    fn an_unresolved_symbol_is_named() {
        for (ptx, name) in [
            (".address_size 64\n.extern .func  (.param .b32 func_retval0) sinf\n(\n\t.param .b32 x\n)\n;", "`sinf`"),
            (".extern .func  (.param .b32 func_retval0) vprintf\n(\n)\n;", "`vprintf`, and a service may not"),
            (".extern .func _RNv7___rustc35___rust_no_alloc_shim_is_unstable_v2\n()\n;", "may not allocate"),
            (".extern .func abort\n()\n;", "`abort`"),
            (".extern .global .align 4 .b8 table[64];", "`table`"),
        ] {
            assert!(check(ptx).unwrap_err().to_string().contains(name), "{ptx}");
        }
    }

    #[test]
    fn only_aligned_barriers_are_refused() {
        for barrier in ["bar.sync 0;", "@%p1 bar.cta.red.or.pred %p2, 0, %p3;", "$L: barrier.sync.aligned 0;"] {
            assert!(check(barrier).unwrap_err().to_string().contains("aligned barrier"), "{barrier}");
        }
        check(".extern .shared .b8 x[];\nbarrier.sync 0; // bar.sync\nbar.warp.sync -1;\nmembar.sys;").unwrap();
    }
}
