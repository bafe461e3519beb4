//! Refuses what the driver would refuse later, or what would hang. Kernels that are no service's may have either.

use anyhow::{Result, bail};
use dwell_shared::module::Listing;
use dwell_shared::module::ptx::{CallGraph, Item, Ptx};

use crate::{rust, symbols};

/// `graph` is that of the services' kernels.
pub fn refuse(ptx: &Ptx, graph: &CallGraph<'_>, services: &[Listing]) -> Result<()> {
    let functions = || ptx.functions().filter(|function| graph.runs(&function.name));
    for item in ptx.items.iter().filter(|item| item.is_external() && graph.mentions(&item.name)) {
        if !item.has_word(".shared") && !symbols::is_linked_by_host(&item.name) {
            let user = functions().find(|function| graph.callees(&function.name).any(|callee| callee == item.name));
            let user = user.map_or("a service".into(), |function| describe(function, services));
            bail!("{user} {}", symbols::undefined(&item.name));
        }
    }
    for function in functions() {
        if let Some(barrier) = function.instructions().find(|instruction| is_aligned_barrier(instruction.opcode)) {
            bail!(
                "{} has the aligned barrier `{}`, which hangs if lanes reach it apart or one has panicked; \
                 use the collectives of `Block`",
                describe(function, services),
                barrier.opcode
            );
        }
    }
    Ok(())
}

fn describe(function: &Item, services: &[Listing]) -> String {
    match services.iter().find(|service| service.symbols().contains(&function.name)) {
        Some(service) => {
            format!("the kernel of service `{}` (`{}`, with its handlers inlined)", service.name, function.name)
        }
        None => format!("`{}`", rust::demangle(&function.name)),
    }
}

fn is_aligned_barrier(opcode: &str) -> bool {
    match opcode.split_once('.') {
        Some(("bar", rest)) => !rest.starts_with("warp"),
        Some(("barrier", rest)) => rest.contains("aligned"),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks a file in which a service calls `helper`, and a plain kernel has all that a service may not.
    fn check(declarations: &str, helper: &str) -> Result<(), String> {
        let ptx = Ptx::parse(&format!(
            "{declarations}
            .extern .func malloc();
            .func _ZN6sample6helper17h0123456789abcdefE() {{ {helper} }}
            .entry service() {{ call _ZN6sample6helper17h0123456789abcdefE; }}
            .entry plain() {{ bar.sync 0; call malloc; }}"
        ));
        refuse(&ptx, &CallGraph::new(&ptx, ["service"]), &[]).map_err(|error| error.to_string())
    }

    #[test]
    fn an_unresolved_symbol_is_named_with_its_caller() {
        for (declaration, code, complaint) in [
            (
                ".extern .func (.param .b32 r) sinf(.param .b32 x);",
                "call (r), sinf, (x);",
                "`sample::helper` needs `sinf`",
            ),
            (".extern .func vprintf();", "call vprintf;", "`vprintf`, and a service may not"),
            (".extern .func rust_no_alloc_shim_v2();", "call rust_no_alloc_shim_v2;", "may not allocate"),
            (".extern .global .align 4 .b8 table[64];", "mov.b64 %rd1, table;", "a service needs `table`"),
        ] {
            assert!(check(declaration, code).unwrap_err().contains(complaint), "{code}");
        }
    }

    #[test]
    fn only_aligned_barriers_that_a_service_reaches_are_refused() {
        for barrier in ["bar.sync 0;", "@%p1 bar.cta.red.or.pred %p2, 0, %p3;", "$L: barrier.sync.aligned 0;"] {
            assert!(
                check("", barrier).unwrap_err().starts_with("`sample::helper` has the aligned barrier"),
                "{barrier}"
            );
        }
        let allowed = "mov.b64 %rd1, x; barrier.sync 0; // bar.sync\nbar.warp.sync -1; membar.sys;";
        assert_eq!(check(".extern .shared .b8 x[];", allowed), Ok(()));
    }
}
