//! Makes checks cheap, by changing how a failed one leaves its kernel.
//!
//! ptxas puts `YIELD` into a loop that it thinks may be waiting for another lane. Lanes that leave such a loop at different
//! times then go on apart, which can double a handler's time. It thinks so of every loop with a volatile or atomic read, which
//! is any use of `Cells`, once a loop round it has either of these. Every handler is in its supervisor's or worker's loop.
//!
//! - A call that is followed by `exit`. So this pass copies the function that reports a fault into the kernel.
//! - A branch that depends on such a read, to code that does something and then exits. So for those checks the report lies on a
//!   path that joins the other again, and the lane then ends by a predicated `exit`, which is no branch. That puts the report
//!   in the way of the code that does run, so it is done only where some loop stands to gain.
//!
//! A check that shares its report with others takes an instruction more for each loop and branch that it is in. So those in
//! loops get a copy of their own, and take one comparison and one branch.
//!
//! Each branch that leads to the shared report also keeps its convergence barrier alive there. A warp has 16 of those, and once
//! they spill, the end of a branch takes about 100 cycles. A call of a function that never returns keeps none alive, but it is
//! the first cause above. So it is used for a check that is the second cause anyway, where no loop stands to gain.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use dwell_shared::module::ptx::{Instruction, Item, Ptx, Statement};

use super::control_flow::{self, ControlFlow};

/// The function of `dwell-gpu` that writes the fault record.
const REPORT: &str = "dwell_report_fault";
/// The same, but it ends its lane. This pass adds it.
const REPORT_AND_EXIT: &str = "dwell_report_and_exit";
/// The first version of PTX with `.noreturn`.
const VERSION: (u32, u32) = (6, 4);
/// The most checks in a kernel that get a copy of their own. Each takes about 100 instructions, which run only if it fails.
const MOST_COPIES: usize = 96;
/// The loops that a handler's first statement is in.
const HANDLER_DEPTH: usize = 1;

/// A conditional branch, of which one way leads to a report.
struct Check<'a> {
    /// Its place in the body.
    place: usize,
    /// The predicate under which it fails, such as `%p1` or `!%p1`.
    failure: String,
    /// The label of the other way, if the branch itself leads there.
    success: Option<&'a str>,
    /// The block that reports.
    report: usize,
    depth: usize,
    form: Form,
}

/// Where a check's report lies. Later forms are the more needed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    /// In the kernel's one shared copy.
    Shared,
    /// In [`REPORT_AND_EXIT`], which it calls.
    Called,
    /// In a copy of its own, which exits.
    Own,
    /// In a copy of its own, which joins the other path.
    Joining,
}

/// Rewrites the kernels among these functions. It leaves alone what another compiler has written in another form.
pub fn inline_reports(ptx: &mut Ptx, functions: &BTreeSet<String>) {
    let Some(function) = ptx.functions().find(|function| function.name == REPORT) else { return };
    let Some(report) = Report::new(function) else { return };
    let never_returning = never_returning(function);
    ptx.declare(&format!("{};", never_returning.head));
    ptx.items.push(never_returning);
    super::raise_version(ptx, VERSION);
    for kernel in ptx.items.iter_mut().filter(|item| item.is_kernel() && functions.contains(&item.name)) {
        kernel.body = kernel.body.take().map(|body| rewrite(&body, &report));
    }
}

/// Makes [`REPORT_AND_EXIT`] from [`REPORT`].
fn never_returning(function: &Item) -> Item {
    let renamed = |text: &str| text.replace(REPORT, REPORT_AND_EXIT);
    let mut body = Statement::parse(&renamed(&text(function.body.as_deref().unwrap_or_default())));
    super::rewrite(&mut body, |one| (one.operation() == "ret").then(|| format!("{}exit;", one.guard)));
    Item { name: REPORT_AND_EXIT.into(), head: renamed(&function.head) + " .noreturn", body: Some(body) }
}

/// The body of [`REPORT`], which takes its parameters from the registers `%report0` and on.
struct Report {
    declarations: String,
    code: Vec<Statement>,
}

impl Report {
    fn new(function: &Item) -> Option<Self> {
        let types = Vec::from_iter(function.head.split(".param .").skip(1).filter_map(|rest| rest.split(' ').next()));
        let declarations =
            types.iter().enumerate().map(|(number, ty)| format!(".reg .{ty} %report{number};")).collect();
        let mut code = function.body.clone()?;
        super::rewrite(&mut code, |load| {
            let [register, parameter] = load.operands()[..] else { return None };
            let number: usize =
                parameter.strip_prefix(&format!("[{REPORT}_param_"))?.strip_suffix(']')?.parse().ok()?;
            let ty = types.get(number).filter(|&&ty| load.opcode == format!("ld.param.{ty}"))?;
            Some(format!("mov.{ty} {register},%report{number};"))
        });
        let is_movable =
            |statement: &Statement| !["param", ".local", "call"].iter().any(|word| statement.text().contains(word));
        code.iter().all(is_movable).then_some(Self { declarations, code })
    }

    /// A copy, which runs `ending` where the function returns.
    fn copy(&self, ending: &str) -> String {
        let mut code = self.code.clone();
        super::rewrite(&mut code, |one| (one.operation() == "ret").then(|| format!("{}{ending}", one.guard)));
        format!("{{{}}}", text(&code))
    }
}

fn text(code: &[Statement]) -> String {
    code.iter().map(Statement::text).collect()
}

/// If a block only works out arguments, calls [`REPORT`] and exits: the same up to the call, with the arguments in registers.
fn arguments(flow: &ControlFlow<'_>, block: usize) -> Option<String> {
    let statements = flow.statements(block);
    let [before @ .., call, close, _exit] = statements else { return None };
    let calls_report = call.instruction().is_some_and(|call| call.operands().first() == Some(&REPORT));
    let opened = before.iter().map(|one| i32::from(one.text() == "{") - i32::from(one.text() == "}")).sum::<i32>();
    if !(flow.exits(block) && calls_report && close.text() == "}" && opened == 1) {
        return None;
    }
    let mut code = Vec::from_iter(before.iter().filter(|one| !one.text().starts_with(".param")).cloned());
    super::rewrite(&mut code, |store| {
        let [parameter, value] = store.operands()[..] else { return None };
        let number: usize = parameter.strip_prefix("[param")?.strip_suffix(']')?.parse().ok()?;
        Some(format!("mov.{} %report{number},{value};", store.opcode.strip_prefix("st.param.")?))
    });
    code.iter().all(|one| !one.text().contains("param")).then(|| text(&code) + "}")
}

fn checks<'a>(flow: &ControlFlow<'a>, reports: &BTreeMap<usize, String>) -> Vec<Check<'a>> {
    let loops = flow.loops();
    let volatile = flow.volatile_endings();
    let at_risk = Vec::from_iter(loops.iter().filter(|members| is_at_risk(flow, members, &volatile)));
    let check = |block: usize| {
        let branch = flow.last(block).filter(|last| last.operation() == "bra")?;
        let predicate = branch.guard.strip_prefix('@')?.trim();
        let (taken, passed) = (flow.landing(*flow.blocks[block].targets.first()?), flow.landing(block + 1));
        let (report, failure, success) = match reports.contains_key(&taken) {
            true => (taken, predicate.into(), None),
            false => (passed, negated(predicate), branch.operands().pop()),
        };
        if !reports.contains_key(&report) {
            return None;
        }
        let place = flow.blocks[block].statements.end - 1;
        let mut enclosing = loops.iter().filter(|members| members.contains(&block));
        let depth = enclosing.clone().count();
        let form = match volatile[block] {
            true if enclosing.any(|outer| at_risk.iter().any(|inner| inner.is_subset(outer))) => Form::Joining,
            true => Form::Called,
            false if depth > HANDLER_DEPTH => Form::Own,
            false => Form::Shared,
        };
        Some(Check { place, failure, success, report, depth, form })
    };
    (0..flow.blocks.len()).filter_map(check).collect()
}

/// Whether a loop would get a `YIELD` that it does not deserve: it has a volatile read, and waits for none.
fn is_at_risk(flow: &ControlFlow<'_>, members: &BTreeSet<usize>, volatile: &[bool]) -> bool {
    let instructions =
        || members.iter().flat_map(|&block| flow.instructions(block)).map(|(_, _, instruction)| instruction);
    let waits = |&block: &usize| volatile[block] && flow.successors(block).any(|next| !members.contains(&next));
    // A load from an array names its state space. One that does not is the scheduler's, whose lanes need not stay together.
    let reads_cells =
        |one: Instruction<'_>| control_flow::is_volatile_read(one) && !one.opcode.starts_with("ld.volatile.b");
    instructions().any(reads_cells)
        && !instructions().any(|one| one.operation() == "barrier")
        && !members.iter().any(waits)
}

fn negated(predicate: &str) -> String {
    predicate.strip_prefix('!').map_or_else(|| format!("!{predicate}"), String::from)
}

fn rewrite(body: &[Statement], report: &Report) -> Vec<Statement> {
    let flow = ControlFlow::new(body);
    let reports =
        BTreeMap::from_iter((0..flow.blocks.len()).filter_map(|block| Some((block, arguments(&flow, block)?))));
    if reports.is_empty() {
        return body.to_vec();
    }
    let mut checks = checks(&flow, &reports);
    checks.retain(|check| check.form != Form::Shared);
    checks.sort_by_key(|check| Reverse((check.form, check.depth)));
    let (called, copied): (Vec<_>, Vec<_>) = checks.into_iter().partition(|check| check.form == Form::Called);

    // The code for each place that changes, with the number of statements that it replaces.
    let mut changes = BTreeMap::new();
    let mut copies = String::new();
    for Check { place, failure, success, report: block, form, .. } in copied.into_iter().take(MOST_COPIES).chain(called)
    {
        let (arguments, label) = (&reports[&block], format!("$Lcheck{place}"));
        let code = if form == Form::Joining {
            let report = report.copy(&format!("bra.uni {label};"));
            format!("@{} bra {label};{arguments}{report}{label}:@{failure} exit;", negated(&failure))
        } else {
            let ending = match form {
                Form::Called => text(flow.statements(block)).replace(REPORT, REPORT_AND_EXIT),
                _ => format!("{arguments}{}", report.copy("exit;")),
            };
            copies += &format!("{label}:{ending}");
            format!("@{failure} bra {label};")
        };
        changes.insert(place, (code + &success.map(|label| format!("bra.uni {label};")).unwrap_or_default(), 1));
    }
    for (&block, arguments) in &reports {
        let statements = &flow.blocks[block].statements;
        changes.insert(statements.start, (format!("{arguments}bra.uni $Lreport;"), statements.len()));
    }

    let mut rewritten = Statement::parse(&report.declarations);
    let mut next = 0;
    for (place, (code, replaced)) in changes {
        rewritten.extend(body[next..place].iter().cloned().chain(Statement::parse(&code)));
        next = place + replaced;
    }
    rewritten.extend_from_slice(&body[next..]);
    rewritten.extend(Statement::parse(&format!("ret;{copies}$Lreport:{}", report.copy("exit;"))));
    rewritten
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ptx::assembler;

    /// A file whose kernel runs this code, with its parameter in `%r1`.
    fn file(code: &str) -> Ptx {
        Ptx::parse(&format!(
            ".version 7.0
            .target sm_80
            .address_size 64
            .shared .align 4 .b32 cells[1024];
            .global .b32 record;
            .visible .func {REPORT}(.param .b32 {REPORT}_param_0) {{
                .reg .b32 %r<2>;
                ld.param.b32 %r1,[{REPORT}_param_0];
                st.volatile.global.b32 [record],%r1;
                ret;
            }}
            .visible .entry k(.param .b32 n) {{
                .reg .b32 %r<8>; .reg .pred %p<4>;
                ld.param.b32 %r1,[n];
                {code}
            }}"
        ))
    }

    /// A request's loop round a handler's loop, which reads `Cells`. It checks an index that `load` reads.
    fn kernel(load: &str) -> Ptx {
        file(&format!(
            "mov.b32 %r6,0;
            $Lrequest:
                barrier.sync 0;
                mov.u32 %r2,%tid.x;
            $Ltop:
                {load}.shared.b32 %r3,[%r2];
                setp.ge.u32 %p1,%r3,%r1;
                @%p1 bra $Lfail;
                ld.volatile.shared.b32 %r4,[%r3];
                st.volatile.shared.b32 [%r2+4],%r4;
                add.s32 %r2,%r2,32;
                setp.lt.u32 %p2,%r2,%r1;
                @%p2 bra $Ltop;
                add.s32 %r6,%r6,1;
                setp.lt.u32 %p3,%r6,%r1;
                @%p3 bra $Lrequest;
                ret;
            $Lfail:
                {{ .param .b32 param0; st.param.b32 [param0],77; call.uni {REPORT},(param0); }}
                exit;"
        ))
    }

    fn inlined(load: &str) -> String {
        let mut ptx = kernel(load);
        inline_reports(&mut ptx, &["k".into()].into());
        ptx.to_string()
    }

    #[test]
    fn a_report_keeps_its_arguments_and_joins_the_path_only_after_a_volatile_read() {
        for (load, joins) in [("ld", false), ("ld.volatile", true)] {
            let code = inlined(load);
            assert!(!code.contains("call") && code.contains("mov.b32 %report0,77;"), "{code}");
            assert_eq!(code.contains("@%p1 exit;"), joins, "{code}");
        }
    }

    #[test]
    fn a_check_of_a_volatile_read_in_no_loop_calls_a_function_that_ends_its_lane() {
        let mut ptx = file(&format!(
            "ld.volatile.shared.b32 %r3,[cells]; setp.ge.u32 %p1,%r3,%r1; @%p1 bra $Lfail; ret;
            $Lfail: {{ .param .b32 param0; st.param.b32 [param0],77; call.uni {REPORT},(param0); }} exit;"
        ));
        inline_reports(&mut ptx, &["k".into()].into());
        let ptx = ptx.pruned(["k"]);
        let callee = ptx.functions().find(|function| function.name == REPORT_AND_EXIT).unwrap();
        assert!(callee.head.ends_with(".noreturn") && !ptx.declares(REPORT));
        assert_eq!(callee.instructions().last().unwrap().operation(), "exit");
    }

    #[test]
    #[ignore = "it needs ptxas and nvdisasm"]
    fn a_loop_with_a_check_yields_only_without_the_pass() {
        for load in ["ld", "ld.volatile"] {
            assert!(assembler::listing(&kernel(load).to_string()).contains("YIELD"), "{load}");
            assert!(!assembler::listing(&inlined(load)).contains("YIELD"), "{load}");
        }
    }
}
