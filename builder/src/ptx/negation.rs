//! Negating the least integer should wrap and give that integer again. ptxas loses that in two ways.
//!
//! It negates 16 bits in a 32-bit register and does not wrap, so `i16::MIN.saturating_abs()` is -32768. It also
//! turns `0 - x` into such a negation. And it takes the result of `abs` to be non-negative, so
//! `i32::MIN.unsigned_abs() as f32` is negative.

use dwell_shared::module::ptx::{Instruction, Statement};

pub fn repair(body: &mut Vec<Statement>) {
    super::rewrite(body, replacement);
}

fn replacement(instruction: Instruction<'_>) -> Option<String> {
    let guard = instruction.guard;
    match instruction.opcode {
        // Work in 32 bits, and cut the result down.
        "neg.s16" | "abs.s16" | "sub.s16" => {
            let operands = instruction.operands();
            let (result, sources) = operands.split_first()?;
            let widen = sources.iter().enumerate().map(|(i, source)| format!("cvt.s32.s16 %wide{i},{source};"));
            let widen = String::from_iter(widen);
            let wide = String::from_iter((0..sources.len()).map(|i| format!(",%wide{i}")));
            let operation = instruction.operation();
            Some(format!(
                "{{.reg .b32 %wide<3>;{widen}{operation}.s32 %wide2{wide};{guard}cvt.u16.u32 {result},%wide2;}}"
            ))
        }
        // `(x ^ sign) - sign`, where `sign` is 0 or -1.
        "abs.s32" | "abs.s64" => {
            let [result, source] = instruction.operands()[..] else { return None };
            let bits = &instruction.suffix()[1..];
            Some(format!(
                "{{.reg .b{bits} %sign,%flipped;shr.s{bits} %sign,{source},{bits}-1;\
                 xor.b{bits} %flipped,{source},%sign;{guard}sub.s{bits} {result},%flipped,%sign;}}"
            ))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::super::assembler::{machine_code, repaired};
    use super::*;

    #[test]
    fn sixteen_bits_are_negated_in_thirty_two_and_cut_down() {
        let expected = "{.reg .b32 %wide<3>;cvt.s32.s16 %wide0,0;cvt.s32.s16 %wide1,%rs1;\
            sub.s32 %wide2,%wide0,%wide1;@%p1 cvt.u16.u32 %rs2,%wide2;}";
        assert_eq!(repaired(repair, "@%p1 sub.s16 %rs2,0,%rs1;"), Statement::parse(expected));
    }

    #[test]
    fn no_faulty_instruction_is_left_and_others_stay() {
        for faulty in ["neg.s16 %rs2,%rs1;", "abs.s16 %rs2,%rs1;", "abs.s32 %r2,%r1;", "abs.s64 %rd2,%rd1;"] {
            let opcode = faulty.split(' ').next().unwrap();
            assert!(repaired(repair, faulty).iter().all(|statement| !statement.text().starts_with(opcode)), "{faulty}");
        }
        let others = "abs.f32 %r2,%r1; neg.s32 %r2,%r1; sub.s64 %rd2,0,%rd1;";
        assert_eq!(repaired(repair, others), Statement::parse(others));
    }

    #[test]
    #[ignore = "it needs ptxas and nvdisasm"]
    fn the_machine_code_wraps_and_converts_as_unsigned() {
        let widened = "ld.global.b16 %rs1,[%rd1]; neg.s16 %rs2,%rs1; cvt.s32.s16 %r1,%rs2; st.global.b32 [%rd1],%r1;";
        let code = machine_code(&repaired(repair, widened));
        let negated = code.find(", -R").expect("it negates");
        assert!(code[negated..].contains("PRMT"), "the sign is not extended after the negation:\n{code}");

        let converted = "ld.global.b32 %r1,[%rd1]; abs.s32 %r2,%r1; cvt.rn.f32.u32 %r3,%r2; st.global.b32 [%rd1],%r3;";
        let code = machine_code(&repaired(repair, converted));
        assert!(code.contains("F32.U32"), "{code}");
    }
}
