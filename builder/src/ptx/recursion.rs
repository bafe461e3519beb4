//! When ptxas compiles for the linker, as the host has it do, it takes all lanes of a warp to follow one path through a
//! recursive function. It keeps their loop counters in registers that the warp shares, so lanes that sort different
//! arrays corrupt their stacks. It makes no such assumption about a function whose address is taken.

use std::collections::BTreeSet;

use dwell_shared::module::ptx::{CallGraph, Ptx, Statement};

/// Has each recursive function take its own address, which costs no instruction in the machine code.
pub fn repair(ptx: &mut Ptx) {
    let kernels = ptx.functions().filter(|function| function.is_kernel()).map(|kernel| &*kernel.name);
    let recursive = BTreeSet::from_iter(CallGraph::new(ptx, kernels).recursive().into_iter().map(String::from));
    for function in ptx.items.iter_mut().filter(|item| recursive.contains(&item.name) && !item.is_kernel()) {
        if let Some(body) = &mut function.body {
            body.splice(..0, Statement::parse(&format!("{{.reg .b64 %own;mov.u64 %own,{};}}", function.name)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::assembler::listing;
    use super::*;

    /// `walk` has a loop whose counter is the same in all lanes, round a loop that lanes leave at different times.
    const FILE: &str = ".version 7.0\n.target sm_80\n.address_size 64
        .func leaf() { ret; }
        .func walk(.param .b64 p) {
            .reg .b64 %rd<4>; .reg .b32 %r<4>; .reg .pred %p<2>;
            ld.param.b64 %rd1,[p]; mov.b64 %rd2,0;
        outer:
            add.s64 %rd3,%rd1,%rd2; ld.b32 %r1,[%rd3];
        inner:
            add.s32 %r1,%r1,-1; st.b32 [%rd3],%r1; ld.b32 %r2,[%rd3+400]; setp.ne.b32 %p1,%r1,%r2; @%p1 bra inner;
            add.s64 %rd2,%rd2,4; ld.b32 %r3,[%rd1+800]; setp.gt.u32 %p1,%r3,1; @%p1 bra outer;
            setp.eq.b32 %p1,%r3,0; @%p1 bra done;
            { .param .b64 a; st.param.b64 [a],%rd3; call.uni walk,(a); }
            st.b32 [%rd1],%r3;
        done:
            ret;
        }
        .visible .entry kernel(.param .b64 p) {
            .reg .b64 %rd<2>; .reg .b32 %r<2>;
            ld.param.b64 %rd1,[p]; mov.u32 %r1,%tid.x; mad.wide.u32 %rd1,%r1,1000,%rd1;
            { .param .b64 a; st.param.b64 [a],%rd1; call.uni walk,(a); }
            call.uni leaf;
            ret;
        }";

    fn repaired() -> String {
        let mut ptx = Ptx::parse(FILE);
        repair(&mut ptx);
        ptx.to_string()
    }

    #[test]
    fn only_a_recursive_function_takes_its_address() {
        let text = repaired();
        assert_eq!(Vec::from_iter(text.lines().filter(|line| line.contains("%own,"))), ["mov.u64 %own,walk;"]);
    }

    #[test]
    #[ignore = "it needs ptxas and nvdisasm"]
    fn the_machine_code_reconverges_and_shares_no_counter() {
        let code = listing(&repaired());
        assert!(code.contains("BSSY") && !code.contains("UIADD"), "{code}");
    }
}
