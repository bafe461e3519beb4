//! What a GPU does where the strict simulator checks: nothing.

use crate::primitives::Access;

/// Marks the lane as inside a collective while it lives.
pub struct Collective;

/// Notes the caller's place as that of the collective which this lane is entering.
#[inline(always)]
pub fn collective() -> Collective {
    Collective
}

/// Notes an access that may race, and gives its address back.
#[inline(always)]
pub fn access<T>(address: *mut T, _access: Access<'_>) -> *mut T {
    address
}

/// Notes that the supervisor has taken the request at this place.
#[inline(always)]
pub fn taken(_place: u32) {}

/// Notes that a child has been launched in this entry of the task queue, to start after the child in another, or in the same
/// if it waits for none.
#[inline(always)]
pub fn launched(_entry: u32, _awaited: u32) {}

/// Notes that this block is about to run one of that child's logical blocks.
#[inline(always)]
pub fn running(_entry: u32, _index: u32) {}

/// Notes that the supervisor has seen that child finish.
#[inline(always)]
pub fn finished(_entry: u32) {}

/// Notes that this member of a team enters a step, after a barrier of its block.
#[inline(always)]
pub fn entered_step(_step: u32) {}

/// Notes that this member's next step is a broadcast from that one.
#[inline(always)]
pub fn broadcasts(_step: u32, _from: usize) {}

/// Notes that it has seen all of so many members enter that step.
#[inline(always)]
pub fn passed_step(_step: u32, _members: u32) {}

/// Notes that it gives its signal with this number, from 1, after a barrier of its block.
#[inline(always)]
pub fn signalled(_count: u32) {}

/// Notes that it has seen so many signals of that member.
#[inline(always)]
pub fn saw_signals(_member: u32, _count: u32) {}

/// Notes that it still waits at this probe, in a team of so many. If the team is stuck, the simulator says where each member is.
#[inline(always)]
pub fn still_waits(_probe: u64, _members: u32) {}
