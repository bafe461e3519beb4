//! NVVM, which Rust-CUDA uses, rotates 64 bits with two shifts and does not reduce the count, so a count above 64
//! gives 0. It writes those shifts as a block with registers of these names, which nothing else uses.

use dwell_shared::module::ptx::Statement;

/// The first shift writes `%lhs`, and `%amt2` is 64 less the count. A count of 0 needs no special case, since a shift
/// by 64 gives 0 in PTX. A rotation by a constant has no `%amt2`, and is right already.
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
    use super::super::assembler::{machine_code, repaired};
    use super::*;

    /// The first and second shift of a rotation.
    const LEFT: [&str; 2] = ["shl", "shr"];
    const RIGHT: [&str; 2] = ["shr", "shl"];

    /// `%rd3` is `%rd2` rotated by `%r1`, as the NVVM of CUDA 13.0 writes it.
    fn rotation([first, second]: [&str; 2]) -> String {
        format!(
            "{{
            .reg .b64 %lhs;
            .reg .b64 %rhs;
            .reg .u32 %amt2;
            {first}.b64 \t%lhs, %rd2, %r1;
            sub.u32 \t%amt2, 64, %r1;
            {second}.b64 \t%rhs, %rd2, %amt2;
            add.u64 \t%rd3, %lhs, %rhs;
            }}"
        )
    }

    #[test]
    fn both_shifts_use_the_reduced_count() {
        for [first, second] in [LEFT, RIGHT] {
            let expected = format!(
                "{{.reg .b64 %lhs;.reg .b64 %rhs;.reg .u32 %amt2;\
                 {{.reg .u32 %reduced;and.b32 %reduced,%r1,63;{first}.b64 %lhs,%rd2,%reduced;}}\
                 and.b32 %amt2,%r1,63;sub.u32 %amt2,64,%amt2;{second}.b64 %rhs,%rd2,%amt2;add.u64 %rd3,%lhs,%rhs;}}"
            );
            assert_eq!(repaired(repair, &rotation([first, second])), Statement::parse(&expected));
        }
    }

    /// The assembler folds constant operands, so the result's high half can be read from its listing.
    #[test]
    #[ignore = "it needs ptxas and nvdisasm"]
    fn the_machine_code_rotates_by_any_count() {
        const VALUE: u64 = 0x1234_5670_2143_6570;
        for count in [0, 4, 64, 68, 128] {
            for (shifts, expected) in [(LEFT, VALUE.rotate_left(count)), (RIGHT, VALUE.rotate_right(count))] {
                let rotation = rotation(shifts);
                let code = format!("mov.b64 %rd2,{VALUE};mov.b32 %r1,{count};{rotation}st.global.b64 [%rd1],%rd3;");
                let code = machine_code(&repaired(repair, &code));
                assert!(code.contains(&format!("{:#x}", expected >> 32)), "{shifts:?} by {count}:\n{code}");
            }
        }
    }
}
