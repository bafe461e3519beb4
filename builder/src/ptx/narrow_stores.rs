//! A store of fewer bits than its register has should store the low bits. If the register last held a float, ptxas
//! converts the number to an integer instead: the low word of an `f64`'s bits becomes the `f64`'s integer part.

use dwell_shared::module::ptx::{Instruction, Statement};

use super::registers::{Widths, bits};

/// Passes each such value through a `cvt` between integers, which costs no instruction in the machine code.
pub fn repair(body: &mut Vec<Statement>) {
    let widths = Widths::declared_in(body);
    super::rewrite(body, |instruction| replacement(instruction, &widths));
}

fn replacement(store: Instruction<'_>, widths: &Widths) -> Option<String> {
    let stored = bits(store.suffix()).filter(|_| store.operation() == "st")?;
    let [address, source] = store.operands()[..] else { return None };
    let mut conversions = String::new();
    let mut values = Vec::new();
    for value in source.trim_matches(['{', '}']).split(',').map(str::trim) {
        values.push((value, widths.of(value).filter(|&width| width > stored)));
    }
    let widest = values.iter().filter_map(|&(_, width)| width).max()?;
    // There are no 8-bit registers, and a `cvt` to a register's own width would be dropped.
    let through = if stored == 32 || widest == 16 { 32 } else { 16 };
    let values = values.into_iter().enumerate().map(|(i, (value, width))| match width {
        Some(width) => {
            conversions += &format!("cvt.u{through}.u{width} %low{i},{value};");
            format!("%low{i}")
        }
        None => value.into(),
    });
    let values = Vec::from_iter(values);
    let source = if source.starts_with('{') { format!("{{{}}}", values.join(",")) } else { values.concat() };
    let Instruction { guard, opcode, .. } = store;
    Some(format!("{{.reg .b{through} %low<{}>;{conversions}{guard}{opcode} {address},{source};}}", values.len()))
}

#[cfg(test)]
mod tests {
    use super::super::assembler::{machine_code, repaired};
    use super::*;

    const F64: &str = "ld.global.b64 %rd2,[%rd1]; add.rn.f64 %rd2,%rd2,%rd2;";
    const F32: &str = "ld.global.b32 %r1,[%rd1]; add.rn.f32 %r1,%r1,%r1;";
    const F16: &str = "ld.global.b32 %r1,[%rd1]; cvt.rn.f16.f32 %rs1,%r1;";

    const FAULTY: [(&str, &str); 9] = [
        (F64, "st.global.b32 [%rd1],%rd2;"),
        (F64, "st.volatile.global.u16 [%rd1],%rd2;"),
        (F64, "st.b8 [%rd1+1],%rd2;"),
        (F64, "st.global.v2.b32 [%rd1],{%rd2,%rd2};"),
        (F32, "st.global.b16 [%rd1],%r1;"),
        (F32, "setp.ne.b64 %p1,%rd1,0; @%p1 st.global.b8 [%rd1],%r1;"),
        (F32, "st.global.v2.b16 [%rd1],{%r1,7};"),
        (F16, "st.global.b8 [%rd1],%rs1;"),
        (F16, "st.global.v2.b8 [%rd1],{%rs1,%rs1};"),
    ];

    #[test]
    fn a_narrow_store_takes_its_value_from_an_integer_conversion() {
        assert_eq!(
            repaired(repair, "@%p1 st.global.v2.b32 [%rd1+8],{%rd2,5};"),
            Statement::parse("{.reg .b32 %low<2>;cvt.u32.u64 %low0,%rd2;@%p1 st.global.v2.b32 [%rd1+8],{%low0,5};}")
        );
        for (_, store) in FAULTY {
            assert!(repaired(repair, store).iter().any(|statement| statement.text().starts_with("cvt.u")), "{store}");
        }
    }

    #[test]
    fn other_stores_stay() {
        let stores = "st.b64 [%rd1],%rd2; st.v2.b32 [%rd1],{%r1,%r2}; st.b8 [%rd1],3; st.f32 [%rd1],%r1;";
        assert_eq!(repaired(repair, stores), Statement::parse(stores));
    }

    #[test]
    #[ignore = "it needs ptxas and nvdisasm"]
    fn the_machine_code_has_no_conversion_from_a_float() {
        for (float, store) in FAULTY {
            let code = machine_code(&repaired(repair, &format!("{float}{store}")));
            assert!(code.contains(" ST") && !code.contains("F2I"), "{store}\n{code}");
        }
    }
}
