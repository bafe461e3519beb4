//! Sizing the lanes' stack for a service.
//!
//! The stack's size belongs to the context, and starts at 1 KiB. The driver raises it for a kernel whose need it can
//! work out, which it cannot where there is recursion. The builder has recursive functions check the stack against a
//! variable that the host sets, and the real stack must be deeper than that by all that a lane can use between two checks.

use std::collections::BTreeMap;

use dwell_shared::module::Listing;
use dwell_shared::module::ptx::{CallGraph, Ptx, STACK_BYTES_SYMBOL};
use object::{Object, ObjectSection, ObjectSymbol, SymbolIndex};

/// The bytes of each function's stack frame, spills included.
type Frames<'a> = BTreeMap<&'a str, usize>;

/// What a service needs of the stack, in bytes for each lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StackDemand {
    /// Its deepest chain of calls in which no function appears twice.
    chain: usize,
    recursion: Option<Recursion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Recursion {
    /// The smaller frame of the service's kernels. The checks count from below it.
    kernel: usize,
    /// The most that a lane uses after a check has passed, before the next fails and is reported.
    margin: usize,
}

impl StackDemand {
    /// `cubin` is `ptx` as compiled. `None` means that it cannot be read.
    pub fn of(service: &Listing, ptx: &Ptx, cubin: &[u8]) -> Option<Self> {
        let kernels = Vec::from_iter([service.entry.clone()].into_iter().chain(service.grid_entry()));
        Some(Self::from_frames(&Vec::from_iter(kernels.iter().map(String::as_str)), ptx, &frames(cubin)?))
    }

    fn from_frames(kernels: &[&str], ptx: &Ptx, frames: &Frames<'_>) -> Self {
        let graph = CallGraph::new(ptx, kernels.iter().copied());
        let mut chains = Chains { graph: &graph, frames, known: BTreeMap::new() };
        let chain = kernels.iter().map(|kernel| chains.deepest(kernel)).max().unwrap_or_default();
        let recursion = ptx.declares(STACK_BYTES_SYMBOL).then(|| {
            // The linker adds functions of its own, for division and for child grids, and any function may call them.
            let added: usize = frames.iter().filter(|(name, _)| !ptx.declares(name)).map(|(_, bytes)| bytes).sum();
            let unchecked = graph.recursive().into_iter().map(|function| chains.deepest(function)).max();
            let kernel = kernels.iter().map(|kernel| chains.frame(kernel)).min().unwrap_or_default();
            Recursion { kernel, margin: unchecked.unwrap_or_default() + added }
        });
        Self { chain, recursion }
    }

    /// The value of [`STACK_BYTES_SYMBOL`] that leaves `room` for recursion, if the service has that variable.
    pub fn checked_bytes(&self, room: usize) -> Option<usize> {
        self.recursion.map(|recursion| self.chain - recursion.kernel + room)
    }

    /// The stack that the context must have.
    pub fn total(&self, room: usize) -> usize {
        self.chain + self.recursion.map_or(0, |recursion| room + recursion.margin)
    }
}

struct Chains<'a> {
    graph: &'a CallGraph<'a>,
    frames: &'a Frames<'a>,
    known: BTreeMap<&'a str, usize>,
}

impl<'a> Chains<'a> {
    fn frame(&self, function: &str) -> usize {
        self.frames.get(function).copied().unwrap_or_default()
    }

    /// The stack that a call of this function takes, if each function on a cycle is entered once.
    fn deepest(&mut self, function: &'a str) -> usize {
        if let Some(&bytes) = self.known.get(function) {
            return bytes;
        }
        let graph = self.graph;
        let mut cycle = graph.below(function);
        if cycle.contains(function) {
            cycle.retain(|other| graph.below(other).contains(function));
        } else {
            cycle = [function].into();
        }
        let exits = cycle.iter().flat_map(|member| graph.callees(member)).filter(|callee| !cycle.contains(callee));
        let beyond = exits.map(|callee| self.deepest(callee)).max().unwrap_or_default();
        let bytes = beyond + cycle.iter().map(|member| self.frame(member)).sum::<usize>();
        self.known.extend(cycle.into_iter().map(|member| (member, bytes)));
        bytes
    }
}

/// Reads the section `.nv.info`. Each of its records has a byte for the format and one for the attribute, then two for
/// a value. In one format that value is the length of data that follows.
fn frames(cubin: &[u8]) -> Option<Frames<'_>> {
    const WITH_DATA: u8 = 4;
    /// `EIATTR_FRAME_SIZE`, whose data is a symbol's number and its frame's bytes.
    const FRAME_SIZE: u8 = 0x11;
    let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(cubin).ok()?;
    let mut records = file.section_by_name(".nv.info")?.data().ok()?;
    let mut frames = Frames::new();
    while let Some(&[format, attribute, low, high]) = records.split_off(..4) {
        let data = records.split_off(..if format == WITH_DATA { u16::from_le_bytes([low, high]).into() } else { 0 })?;
        if attribute == FRAME_SIZE {
            let [symbol, bytes] = bytemuck::try_pod_read_unaligned::<[u32; 2]>(data).ok()?;
            let name = file.symbol_by_index(SymbolIndex(symbol as usize)).ok()?.name().ok()?;
            frames.insert(name, bytes as usize);
        }
    }
    Some(frames)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CODE: &str = "
        .func small() { ret; }
        .func large() { ret; }
        .func odd();
        .func even() { call odd; call small; }
        .func odd() { call even; }
        .entry flat() { call small; call large; }
        .entry deep() { call large; call even; }";

    fn demand(kernel: &str, declarations: &str) -> StackDemand {
        let frames =
            [("small", 8), ("large", 500), ("even", 40), ("odd", 24), ("flat", 16), ("deep", 100), ("linked", 2)];
        StackDemand::from_frames(&[kernel], &Ptx::parse(&format!("{declarations}{CODE}")), &frames.into())
    }

    #[test]
    fn without_recursion_the_deepest_chain_is_all_and_the_option_costs_nothing() {
        let flat = demand("flat", "");
        assert_eq!((flat.total(8192), flat.checked_bytes(8192)), (516, None));
    }

    #[test]
    fn recursion_gets_its_room_beyond_the_deepest_chain_and_a_margin_beyond_that() {
        let deep = demand("deep", ".global .u32 dwell_stack_bytes;");
        assert_eq!(deep.checked_bytes(1000), Some(500 + 1000));
        assert_eq!(deep.total(1000), 100 + 500 + 1000 + (40 + 24 + 8) + 2);
    }
}
