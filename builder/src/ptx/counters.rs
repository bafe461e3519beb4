//! Gives a loop's counter back its 32 bits.
//!
//! Where a loop also steps through a buffer, LLVM's back end counts in 64 bits and compares the low half. ptxas then cannot work
//! out the number of turns, and does not unroll the loop. So a lane has one load in flight in place of several.

use std::collections::BTreeSet;

use dwell_shared::module::ptx::{Instruction, Statement};

/// Narrows each register that counts by a constant, and of which nothing but the low half is read.
pub fn narrow(body: &mut Vec<Statement>) {
    let instructions = || body.iter().filter_map(Statement::instruction);
    let steps = instructions().filter(|one| one.opcode == "add.s64").filter_map(narrowed);
    let mut counters = BTreeSet::from_iter(steps.map(|(counter, _)| counter.to_owned()));
    for instruction in instructions() {
        let own = narrowed(instruction).map(|(counter, _)| counter);
        for register in instruction.words().filter(|&register| Some(register) != own) {
            counters.remove(register);
        }
    }
    super::rewrite(body, |one| narrowed(one).filter(|(counter, _)| counters.contains(*counter)).map(|(_, code)| code));
    let declarations = String::from_iter(counters.iter().map(|counter| format!(".reg .b32 {counter}_low;")));
    body.splice(..0, Statement::parse(&declarations));
}

/// If an instruction sets, steps or cuts short a register as it would a counter: that register, and the same for its low half.
fn narrowed(instruction: Instruction<'_>) -> Option<(&str, String)> {
    let low_bits = |number: &str| number.parse::<i64>().ok().map(|number| number as i32);
    let (counter, code) = match (instruction.opcode, &instruction.operands()[..]) {
        ("add.s64", &[to, from, step]) if to == from => (to, format!("add.s32 {to}_low,{to}_low,{}", low_bits(step)?)),
        ("mov.b64", &[to, from]) if from.starts_with("%rd") && to != from => {
            (to, format!("cvt.u32.u64 {to}_low,{from}"))
        }
        ("mov.b64", &[to, from]) => (to, format!("mov.b32 {to}_low,{}", low_bits(from)?)),
        ("cvt.u64.u32", &[to, from]) if !from.starts_with("%rd") => (to, format!("mov.b32 {to}_low,{from}")),
        ("cvt.u32.u64", &[to, from]) if !to.starts_with("%rd") => (from, format!("mov.b32 {to},{from}_low")),
        _ => return None,
    };
    Some((counter, format!("{}{code};", instruction.guard)))
}

#[cfg(test)]
mod tests {
    use super::super::assembler::machine_code;
    use super::*;

    /// A sum over a buffer, with `more` in its loop.
    fn sum(more: &str) -> Vec<Statement> {
        Statement::parse(&format!(
            "ld.global.b32 %r1,[%rd1];mov.u32 %r0,%tid.x;cvt.u64.u32 %rd2,%r0;mov.b32 %r2,0;
            $Ltop:ld.global.b32 %r3,[%rd1];add.s32 %r2,%r2,%r3;add.s64 %rd1,%rd1,4096;
            add.s64 %rd2,%rd2,1024;cvt.u32.u64 %r0,%rd2;{more}setp.lt.u32 %p1,%r0,%r1;@%p1 bra $Ltop;
            st.global.b32 [%rd1],%r2;"
        ))
    }

    fn narrowed_sum(more: &str) -> Vec<Statement> {
        let mut body = sum(more);
        narrow(&mut body);
        body
    }

    #[test]
    fn a_counter_is_narrowed_unless_its_upper_half_can_be_seen() {
        let code = String::from_iter(narrowed_sum("").iter().map(Statement::text));
        assert!(code.contains("add.s32 %rd2_low,%rd2_low,1024;") && code.contains("add.s64 %rd1,"), "{code}");
        for more in
            ["st.global.b64 [%rd1],%rd2;", "mov.b64 %rd3,%rd2;", "ld.global.b32 %r3,[%rd2+4];", "shl.b64 %rd2,%rd2,1;"]
        {
            assert_eq!(narrowed_sum(more), sum(more), "{more}");
        }
    }

    #[test]
    #[ignore = "it needs ptxas and nvdisasm"]
    fn the_machine_code_has_more_loads_in_flight() {
        let loads = |code: &[Statement]| machine_code(code).matches("LDG").count();
        assert!(loads(&narrowed_sum("")) > 2 * loads(&sum("")));
    }
}
