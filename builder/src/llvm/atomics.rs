//! Repairs the atomics of `core` that both read and write.
//!
//! PTX has no atomic instruction for a lane's stack, and one that is given such an address kills the CUDA context.
//! The back end also drops the ordering of these instructions.

use std::collections::BTreeMap;

use anyhow::Result;

use super::module::Module;
use super::source;
use super::value::{Ordering, Type, Value};

const GENERIC: Type = Type::Pointer { address_space: 0 };

/// Replaces each by a call of a function that is right for any address and keeps the ordering. It must follow the
/// optimiser, which removes many of them and learns the address space of others.
pub fn repair(module: &mut Module) -> Result<()> {
    let mut definitions = BTreeMap::new();
    module.replace_by_calls(|instruction| {
        let atomic = Atomic::of(instruction)?;
        let name = atomic.name();
        definitions.entry(name.clone()).or_insert_with(|| atomic.definition());
        Some(name)
    });
    module.define_private(&String::from_iter(definitions.into_values()))
}

struct Atomic {
    /// That of an `atomicrmw`, or `None` for a `cmpxchg`.
    operation: Option<&'static str>,
    /// The value's type, as the text form spells it.
    ty: String,
    address_space: u32,
    ordering: Ordering,
}

impl Atomic {
    /// `None` unless the instruction needs the repair.
    fn of(instruction: Value<'_>) -> Option<Self> {
        let ordering = instruction.ordering()?;
        let arguments = instruction.arguments();
        let Type::Pointer { address_space } = arguments[0].ty() else { return None };
        let ty = match arguments[1].ty() {
            Type::Integer { bits } => format!("i{bits}"),
            GENERIC => "ptr".into(),
            _ => return None,
        };
        // dwell's own atomics are relaxed and never on the stack, and must stay one instruction.
        let caller = source::frames(instruction).into_iter().find(|frame| frame.krate != "core");
        let is_dwells = caller.is_some_and(|frame| ["dwell_gpu", "dwell_shared"].contains(&&*frame.krate));
        let is_right = is_dwells && !ordering.acquires && !ordering.releases;
        (!is_right).then(|| Self { operation: instruction.atomic_operation(), ty, address_space, ordering })
    }

    fn name(&self) -> String {
        let Self { ty, address_space, ordering: Ordering { acquires, releases, is_sequential }, .. } = self;
        let operation = self.operation.unwrap_or("cmpxchg");
        format!("dwell_atomic_{operation}_{ty}_{address_space}_{acquires}_{releases}_{is_sequential}")
    }

    fn definition(&self) -> String {
        let Self { ty, address_space, ordering, .. } = self;
        let pointer = format!("ptr addrspace({address_space})");
        let (result, parameters, atomic, update) = match self.operation {
            Some(operation) => (
                ty.clone(),
                format!("{ty} %value"),
                format!("atomicrmw {operation} {pointer} %address, {ty} %value monotonic"),
                format!("{}\nstore {ty} %new, ptr %generic\nret {ty} %old", plain_update(operation, ty)),
            ),
            None => (
                format!("{{{ty}, i1}}"),
                format!("{ty} %expected, {ty} %value"),
                format!("cmpxchg {pointer} %address, {ty} %expected, {ty} %value monotonic monotonic"),
                format!(
                    "%equal = icmp eq {ty} %old, %expected
                    %new = select i1 %equal, {ty} %value, {ty} %old
                    store {ty} %new, ptr %generic
                    %first = insertvalue {{{ty}, i1}} poison, {ty} %old, 0
                    %both = insertvalue {{{ty}, i1}} %first, i1 %equal, 1
                    ret {{{ty}, i1}} %both"
                ),
            ),
        };
        let fence = if ordering.is_sequential { "fence seq_cst" } else { "fence acq_rel" };
        let before = if ordering.releases { fence } else { "" };
        let after = if ordering.acquires { fence } else { "" };
        let cast = if *address_space == 0 { "bitcast" } else { "addrspacecast" };
        // No other lane can reach a lane's stack, so plain accesses will do there.
        format!(
            "define {result} @{name}({pointer} %address, {parameters}) alwaysinline nounwind {{
                %generic = {cast} {pointer} %address to ptr
                %is_on_stack = call i1 @llvm.nvvm.isspacep.local(ptr %generic)
                br i1 %is_on_stack, label %on_stack, label %elsewhere
            on_stack:
                %old = load {ty}, ptr %generic
                {update}
            elsewhere:
                {before}
                %result = {atomic}
                {after}
                ret {result} %result
            }}\n",
            name = self.name()
        )
    }
}

/// Instructions that work out `%new` from `%old` and `%value`.
fn plain_update(operation: &str, ty: &str) -> String {
    let choose = |comparison| {
        format!("%keep = icmp {comparison} {ty} %old, %value\n%new = select i1 %keep, {ty} %old, {ty} %value")
    };
    match operation {
        "xchg" => format!("%new = freeze {ty} %value"),
        "nand" => format!("%and = and {ty} %old, %value\n%new = xor {ty} %and, -1"),
        "max" => choose("sgt"),
        "min" => choose("slt"),
        "umax" => choose("ugt"),
        "umin" => choose("ult"),
        _ => format!("%new = {operation} {ty} %old, %value"),
    }
}
