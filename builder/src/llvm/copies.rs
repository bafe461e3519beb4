//! Copies and fills memory in units as wide as its alignment allows.
//!
//! The back end turns every `memcpy` and `memset` that is long, or of unknown length, into a loop over single bytes.

use std::collections::BTreeMap;

use anyhow::Result;

use super::module::Module;
use super::value::{Type, Value};

/// The back end does one well if it takes no more than this many accesses, of 8 bytes at most.
const FEW: u64 = 8;
/// The bytes that a loop reads before it writes any, so that the reads overlap.
const RUN: u64 = 64;

/// Replaces each by a call of a function that does it with wide accesses. It must follow the optimiser, which removes many of
/// them, and learns the alignment and the address space of the rest.
pub fn widen(module: &mut Module) -> Result<()> {
    let mut definitions = BTreeMap::new();
    module.replace_by_calls(|instruction| {
        let transfer = Transfer::of(instruction)?;
        let name = transfer.name();
        definitions.entry(name.clone()).or_insert_with(|| transfer.definition());
        Some(name)
    });
    module.define_private(&String::from_iter(definitions.into_values()))
}

struct Transfer {
    /// The address space that it writes.
    to: u32,
    /// The one that it reads, or `None` for a fill.
    from: Option<u32>,
    /// The bytes in one access.
    unit: u64,
}

impl Transfer {
    /// `None` unless the instruction gains by it.
    fn of(instruction: Value<'_>) -> Option<Self> {
        let name = instruction.callee()?.name();
        let is_copy = name.starts_with("llvm.memcpy.p");
        if !(is_copy || name.starts_with("llvm.memset.p")) {
            return None;
        }
        let [to, from, len, is_volatile] = instruction.arguments().try_into().ok()?;
        let space = |pointer: Value<'_>| match pointer.ty() {
            Type::Pointer { address_space } => Some(address_space),
            _ => None,
        };
        let unit = (0..=usize::from(is_copy)).map(|place| instruction.argument_alignment(place)).fold(16, u64::min);
        let is_long =
            len.ty() == Type::Integer { bits: 64 } && len.constant().is_none_or(|len| len > FEW * unit.min(8));
        (is_long && unit >= 4 && is_volatile.constant() == Some(0)).then_some(Self {
            to: space(to)?,
            from: space(from),
            unit,
        })
    }

    fn name(&self) -> String {
        let source = self.from.map_or("fill".into(), |from| from.to_string());
        format!("dwell_transfer_{}_{source}_{}", self.to, self.unit)
    }

    /// A function with three loops: over runs of units, over the units left, and over the bytes left.
    fn definition(&self) -> String {
        let source = self.from.map_or("i8".into(), |from| format!("ptr addrspace({from})"));
        format!(
            "define void @{name}(ptr addrspace({to}) %to, {source} %from, i64 %len, i1 %is_volatile) alwaysinline nounwind {{
                %runs_end = and i64 %len, -{RUN}
                %units_end = and i64 %len, -{unit}
                br label %runs
                {runs}
                {units}
                {bytes}
            end:
                ret void
            }}\n",
            name = self.name(),
            to = self.to,
            unit = self.unit,
            runs = self.stretch("runs", ["0", "%runs_end"], self.unit, RUN / self.unit, "units"),
            units = self.stretch("units", ["%runs_end", "%units_end"], self.unit, 1, "bytes"),
            bytes = self.stretch("bytes", ["%units_end", "%len"], 1, 1, "end"),
        )
    }

    /// A loop from one offset to another, which moves `count` units of `bytes` at each turn and then goes on to `next`.
    fn stretch(&self, label: &str, [start, end]: [&str; 2], bytes: u64, count: u64, next: &str) -> String {
        let ty = if bytes == 16 { "<2 x i64>".into() } else { format!("i{}", 8 * bytes) };
        let mut body = String::new();
        for i in 0..count {
            body += &format!("%{label}_at_{i} = add nuw i64 %{label}_at, {}\n", i * bytes);
            body += &match self.from {
                Some(from) => format!(
                    "%{label}_from_{i} = getelementptr inbounds i8, ptr addrspace({from}) %from, i64 %{label}_at_{i}
                    %{label}_value_{i} = load {ty}, ptr addrspace({from}) %{label}_from_{i}, align {bytes}\n"
                ),
                None => format!(
                    "%{label}_one_{i} = insertelement <{bytes} x i8> poison, i8 %from, i32 0
                    %{label}_all_{i} = shufflevector <{bytes} x i8> %{label}_one_{i}, <{bytes} x i8> poison, <{bytes} x i32> zeroinitializer
                    %{label}_value_{i} = bitcast <{bytes} x i8> %{label}_all_{i} to {ty}\n"
                ),
            };
        }
        for i in 0..count {
            body += &format!(
                "%{label}_to_{i} = getelementptr inbounds i8, ptr addrspace({to}) %to, i64 %{label}_at_{i}
                store {ty} %{label}_value_{i}, ptr addrspace({to}) %{label}_to_{i}, align {bytes}\n",
                to = self.to
            );
        }
        format!(
            "{label}:
                %{label}_any = icmp ne i64 {start}, {end}
                br i1 %{label}_any, label %{label}_turn, label %{next}
            {label}_turn:
                %{label}_at = phi i64 [{start}, %{label}], [%{label}_next, %{label}_turn]
                {body}
                %{label}_next = add nuw i64 %{label}_at, {step}
                %{label}_more = icmp ult i64 %{label}_next, {end}
                br i1 %{label}_more, label %{label}_turn, label %{next}",
            step = count * bytes
        )
    }
}
