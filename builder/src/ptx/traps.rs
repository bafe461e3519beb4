//! A `trap` kills the CUDA context for the whole process. An abort becomes one, and so does a panic under
//! `cuda_builder` or with the panic handler of `cuda_std`.

use std::collections::BTreeSet;

use anyhow::Result;
use dwell_shared::module::ptx::Ptx;

/// The function of `dwell-gpu` that writes the fault record.
const REPORT: &str = "dwell_report_trap";

/// In these functions, each `trap` becomes a report to the host and the end of the lane.
pub fn report_instead(ptx: &mut Ptx, functions: &BTreeSet<String>) -> Result<()> {
    super::declare_runtime_function(ptx, REPORT)?;
    let chosen = ptx.items.iter_mut().filter(|item| functions.contains(&item.name));
    for body in chosen.filter_map(|function| function.body.as_mut()) {
        super::rewrite(body, |trap| (trap.opcode == "trap").then(|| format!("{0}call {REPORT};{0}exit;", trap.guard)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_trap_of_a_service_reports_and_ends_its_lane() {
        let file = |declaration: &str, body: &str| {
            Ptx::parse(&format!(
                ".target sm_80\n{declaration}.entry service() {{ {body} }} .entry plain() {{ trap; }}
                .visible .func dwell_report_trap() {{ ret; }}"
            ))
        };
        for (before, after) in [
            ("$L1:trap ; ret;", "$L1:call dwell_report_trap; exit; ret;"),
            ("{ @!%p1 trap; }", "{ @!%p1 call dwell_report_trap; @!%p1 exit; }"),
            ("bra bootstrap;// trap;\n", "bra bootstrap;"),
        ] {
            let mut ptx = file("", before);
            report_instead(&mut ptx, &["service".into()].into()).unwrap();
            assert_eq!(ptx, file(".visible .func dwell_report_trap();", after));
        }
    }
}
