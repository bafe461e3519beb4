//! Loading a signed byte into a 16-bit register should extend its sign to 16 bits. For a function's parameter or result,
//! ptxas extends it to 32 and then takes the upper half for zeros. So `(x as u16).count_ones()` is 32 for an argument of −1.

use dwell_shared::module::ptx::Statement;

use super::registers::Widths;

/// Loads the byte as unsigned, and extends it with a `cvt`.
pub fn repair(body: &mut Vec<Statement>) {
    let widths = Widths::declared_in(body);
    super::rewrite(body, |load| {
        let unsigned = load.opcode.strip_suffix(".s8").filter(|opcode| opcode.starts_with("ld.param"))?;
        let [results, address] = load.operands()[..] else { return None };
        let registers = Vec::from_iter(results.trim_matches(['{', '}']).split(',').map(str::trim));
        if registers.iter().any(|register| widths.of(register) != Some(16)) {
            return None;
        }
        let guard = load.guard;
        let extend = registers.iter().map(|register| format!("{guard}cvt.s16.s8 {register},{register};"));
        Some(format!("{guard}{unsigned}.u8 {results},{address};{}", String::from_iter(extend)))
    });
}

#[cfg(test)]
mod tests {
    use super::super::assembler::{listing, repaired};
    use super::*;

    #[test]
    fn only_signed_bytes_of_parameters_in_narrow_registers_are_extended_apart() {
        for (faulty, expected) in [
            ("ld.param.s8 %rs1,[x+1];", "ld.param.u8 %rs1,[x+1];cvt.s16.s8 %rs1,%rs1;"),
            (
                "ld.param.v2.s8 {%rs1,%rs2},[x];",
                "ld.param.v2.u8 {%rs1,%rs2},[x];cvt.s16.s8 %rs1,%rs1;cvt.s16.s8 %rs2,%rs2;",
            ),
        ] {
            assert_eq!(repaired(repair, faulty), Statement::parse(expected));
        }
        let others = "ld.param.s8 %r1,[x]; ld.param.u8 %rs1,[x]; ld.param.s16 %rs1,[x]; ld.local.s8 %rs1,[%rd1];";
        assert_eq!(repaired(repair, others), Statement::parse(others));
    }

    #[test]
    #[ignore = "it needs ptxas and nvdisasm"]
    fn the_machine_code_clears_the_upper_half() {
        let widened = repaired(repair, "ld.param.s8 %rs1,[x]; cvt.u32.u16 %r1,%rs1; st.param.b32 [y],%r1;");
        let body = String::from_iter(widened.iter().map(Statement::text));
        let code = listing(&format!(
            ".version 7.0\n.target sm_80\n.address_size 64\n\
             .visible .func (.param .b32 y) f(.param .b32 x) {{.reg .b16 %rs1;.reg .b32 %r1;{body}ret;}}"
        ));
        // Either a mask, or a permutation whose upper two bytes come from zero.
        assert!(code.contains("0xffff,") || code.contains("0x7710,"), "{code}");
    }
}
