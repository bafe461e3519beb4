//! NVVM, which Rust-CUDA uses, rotates 64 bits with two shifts and does not reduce the count, so a count above 64
//! gives 0. It writes those shifts as a block with registers of these names, which nothing else uses.

use dwell_shared::module::ptx::Statement;

/// The first shift writes `%lhs`, and `%amt2` is 64 less the count.
pub fn repair(body: &mut Vec<Statement>) {
    if !body.iter().any(|statement| statement.text() == ".reg .u32 %amt2;") {
        return;
    }
    super::rewrite(body, |instruction| match (instruction.opcode, &instruction.operands()[..]) {
        (shift @ ("shl.b64" | "shr.b64"), ["%lhs", value, count]) => {
            Some(format!("{{.reg .u32 %reduced;and.b32 %reduced,{count},63;{shift} %lhs,{value},%reduced;}}"))
        }
        ("sub.u32", ["%amt2", "64", count]) => Some(format!("and.b32 %amt2,{count},63;sub.u32 %amt2,64,%amt2;")),
        _ => None,
    });
}

#[cfg(test)]
mod tests {
    use super::super::assembler::repaired;
    use super::*;

    #[test]
    fn both_shifts_use_the_reduced_count() {
        let rotation = |first: &str, second: &str| {
            format!(
                "{{.reg .b64 %lhs;.reg .b64 %rhs;.reg .u32 %amt2;{first}{second}\
                 shr.b64 %rhs,%rd1,%amt2;add.u64 %rd2,%lhs,%rhs;}}"
            )
        };
        let expected = rotation(
            "{.reg .u32 %reduced;and.b32 %reduced,%r1,63;shl.b64 %lhs,%rd1,%reduced;}",
            "and.b32 %amt2,%r1,63;sub.u32 %amt2,64,%amt2;",
        );
        let faulty = rotation("shl.b64 %lhs,%rd1,%r1;", "sub.u32 %amt2,64,%r1;");
        assert_eq!(repaired(repair, &faulty), Statement::parse(&expected));
    }
}
