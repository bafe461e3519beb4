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
