//! Keeps the optimiser from hoisting code out of the supervisor's and the workers' loops, and out of `dwell_gpu::unhoisted`.
//!
//! Each value that it worked out ahead for one handler would hold a register through all the others.

use anyhow::{Context, Result};

use super::api::call;
use super::module::Module;
use super::value::Value;

/// The `asm!` with which `dwell-gpu` starts such a loop.
const MARK: &str = "// hoist nothing";
/// LLVM's C interface has no way to make a node that refers to itself, as a loop's must. So this function brings one.
const DONOR: &str = r#"define void @dwell_donor() { ret void, !llvm.loop !0 }
    !0 = distinct !{!0, !1}
    !1 = !{!"llvm.licm.disable"}"#;

/// It must come before any optimisation, while each mark is still the start of its loop.
pub fn forbid(module: &mut Module) -> Result<()> {
    module.define_private(DONOR)?;
    let donor = module.functions().into_iter().find(|function| function.name() == "dwell_donor");
    let donor = donor.and_then(|donor| donor.instructions().pop()).context("it has no donor")?;
    let marks = module.instructions().filter(|one| one.assembly().is_some_and(|text| text == MARK));
    for branch in marks.flat_map(branches_to) {
        // SAFETY: both are instructions of one module, and the name has that length.
        unsafe {
            let kind = call!(LLVMGetMDKindIDInContext(donor.context(), c"llvm.loop".as_ptr(), 9));
            call!(LLVMSetMetadata(branch.handle(), kind, call!(LLVMGetMetadata(donor.handle(), kind))));
        }
    }
    Ok(())
}

/// The branches that meet last before an instruction. For a mark, they enter its loop and repeat it.
fn branches_to(instruction: Value<'_>) -> Vec<Value<'_>> {
    let mut earlier = instruction.predecessors();
    while let [only] = earlier[..] {
        earlier = only.predecessors();
    }
    earlier
}
