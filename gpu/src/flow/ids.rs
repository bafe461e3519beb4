//! The numbers of flows and of their children's slots. Each can be made only for a record that the service has.

use dwell_shared::control_block::CHILDREN;

use crate::context::Layout;
use crate::hardware;

/// The number of one of the service's records.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct FlowId(u32);

impl FlowId {
    /// Every service with flows or children has this record.
    pub const FIRST: Self = Self(0);

    #[inline(always)]
    pub fn new(number: u32, layout: Layout) -> Option<Self> {
        (number < layout.flows as u32).then_some(Self(number))
    }

    #[inline(always)]
    pub fn number(self) -> u32 {
        self.0
    }

    /// One of the flow's eight slots for children.
    #[inline(always)]
    pub fn slot(self, index: u32) -> ChildSlot {
        ChildSlot(self.0 * CHILDREN as u32 + index % CHILDREN as u32)
    }
}

/// One slot for a child, in one of the service's records.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct ChildSlot(u32);

impl ChildSlot {
    /// `number` must have come from [`number`](Self::number) in this service.
    #[inline(always)]
    pub unsafe fn from_number(number: u32) -> Self {
        Self(number)
    }

    #[inline(always)]
    pub fn number(self) -> u32 {
        self.0
    }

    #[inline(always)]
    pub fn flow(self) -> FlowId {
        FlowId(self.0 / CHILDREN as u32)
    }

    /// Its bit in the masks of its flow's record.
    #[inline(always)]
    pub fn bit(self) -> u32 {
        1 << (self.0 % CHILDREN as u32)
    }
}

/// An `Option<ChildSlot>` in one word. Futures hold these across an `await`, where LLVM copies an enum byte by byte.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct MaybeSlot(u32);

impl MaybeSlot {
    pub const NONE: Self = Self(u32::MAX);

    #[inline(always)]
    pub fn some(slot: ChildSlot) -> Self {
        Self(slot.0)
    }

    #[inline(always)]
    pub fn get(self) -> Option<ChildSlot> {
        (self.0 != Self::NONE.0).then_some(ChildSlot(self.0))
    }
}

/// Some of the service's flows, as a bit for each.
#[derive(Clone, Copy, Default, PartialEq)]
#[repr(transparent)]
pub struct FlowSet(u32);

impl FlowSet {
    /// The set that has just this flow if `is_in`, and otherwise none. It takes no branch.
    #[inline(always)]
    pub fn only_if(flow: FlowId, is_in: bool) -> Self {
        Self(u32::from(is_in) << flow.0)
    }

    #[inline(always)]
    pub fn only(flow: FlowId) -> Self {
        Self::only_if(flow, true)
    }

    #[inline(always)]
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline(always)]
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub fn is_single(self) -> bool {
        self.0.is_power_of_two()
    }

    /// The lowest number that it lacks.
    #[inline(always)]
    pub fn first_absent(self) -> u32 {
        self.0.trailing_ones()
    }

    #[inline(always)]
    pub fn iter(self) -> impl Iterator<Item = FlowId> {
        bits(self.0).map(FlowId)
    }
}

/// The places of the set bits, lowest first.
#[inline(always)]
pub fn bits(mut mask: u32) -> impl Iterator<Item = u32> {
    core::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros());
        mask &= mask.wrapping_sub(1);
        lowest
    })
}

/// A running child's slot in 8 bits, its shares less one in 9, the entry that it awaits in 5, and then its number. One shuffle
/// moves them all.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct ChildSummary(u32);

impl ChildSummary {
    #[inline(always)]
    pub fn new(slot: ChildSlot, shares: u32, awaited: u32, number: u32) -> Self {
        Self(slot.0 | (shares - 1) << 8 | awaited << 17 | number << 22)
    }

    #[inline(always)]
    pub fn slot(self) -> ChildSlot {
        ChildSlot(self.0 & 0xff)
    }

    #[inline(always)]
    pub fn shares(self) -> u32 {
        (self.0 >> 8 & 0x1ff) + 1
    }

    /// The entry that it awaits, or else its own.
    #[inline(always)]
    pub fn awaited(self) -> u32 {
        self.0 >> 17 & 0x1f
    }

    #[inline(always)]
    pub fn number(self) -> u32 {
        self.0 >> 22
    }

    /// The one that the warp's lane `from` has.
    #[inline(always)]
    pub fn shuffle(self, from: u32) -> Self {
        Self(hardware::shuffle(self.0, from as usize))
    }
}
