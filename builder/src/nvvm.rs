//! Adapts the PTX that Rust-CUDA writes, before the checks that all PTX gets.

use anyhow::{Context, Result, ensure};
use dwell_shared::module::Image;

/// The function of `dwell-gpu` that writes the fault record.
const REPORT: &str = "dwell_report_trap";
const OLDEST_SM: u32 = 70;

/// The PTX with its compute capability. Each `trap`, which would kill the CUDA context for the whole
/// process, becomes a report to the host and the end of the lane.
pub fn image(ptx: &str) -> Result<Image> {
    let target = ptx.lines().find_map(|line| line.trim().strip_prefix(".target sm_"));
    let sm = target.and_then(|target| target.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
    let sm = sm.context("it is not PTX, since it has no `.target`")?;
    ensure!(sm >= OLDEST_SM, "it is for sm_{sm}, and dwell needs sm_{OLDEST_SM} or newer; set `CudaBuilder::arch`");
    ensure!(
        ptx.contains(&format!(".func {REPORT}(")),
        "it is not Rust-CUDA's PTX of a crate that uses dwell-gpu, since it does not define `{REPORT}`"
    );

    let mut adapted = String::new();
    for line in ptx.lines() {
        let code = line.split("//").next().unwrap_or_default();
        let statements = code.split_inclusive([';', '{', '}']).map(|statement| {
            let before = statement.strip_suffix(';').and_then(|statement| statement.trim_end().strip_suffix("trap"));
            match before.filter(|before| before.is_empty() || before.ends_with([' ', '\t', ':'])) {
                Some(before) => {
                    let guard = before.find('@').map_or("", |at| &before[at..]);
                    format!("{before}call {REPORT}; {guard}exit;")
                }
                None => statement.into(),
            }
        });
        adapted.extend(statements.chain(["\n".into()]));
        if code.trim_start().starts_with(".address_size") {
            adapted += &format!(".visible .func {REPORT}();\n");
        }
    }
    Ok(Image { sm, ptx: adapted })
}

#[cfg(test)]
mod tests {
    use super::image;

    const HEAD: &str = ".version 8.8\n.target sm_90a, debug\n.address_size 64\n";
    const TAIL: &str = "\n.visible .func dwell_report_trap()\n{ ret; }\n";

    #[test]
    fn every_trap_reports_and_ends_its_lane() {
        for (before, after) in [
            ("\ttrap;", "\tcall dwell_report_trap; exit;"),
            ("$L1:trap ; ret;", "$L1:call dwell_report_trap; exit; ret;"),
            ("{ @!%p1 trap; }", "{ @!%p1 call dwell_report_trap; @!%p1 exit; }"),
            ("bra bootstrap;// trap;", "bra bootstrap;"),
        ] {
            let image = image(&format!("{HEAD}{before}{TAIL}")).unwrap();
            assert_eq!(
                (image.sm, image.ptx),
                (90, format!("{HEAD}.visible .func dwell_report_trap();\n{after}{TAIL}"))
            );
        }
    }

    #[test]
    fn other_files_are_refused() {
        for (ptx, reason) in [
            ("fn main() {}".into(), "not PTX"),
            (HEAD.replace("90a", "61") + TAIL, "it is for sm_61, and dwell needs sm_70"),
            (HEAD.into(), "not Rust-CUDA's PTX"),
        ] {
            assert!(image(&ptx).unwrap_err().to_string().contains(reason), "{ptx}");
        }
    }
}
