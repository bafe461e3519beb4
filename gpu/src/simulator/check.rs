//! The hooks through which the strict simulator watches lanes. `hardware/unchecked.rs` documents each.

use core::panic::Location;
use core::slice;
use std::format;

use super::races::{Races, SourceLocation, Touch};
use super::stacks;
use super::state::{Suspension, current};
use crate::primitives::Access;

/// It holds the collective that the lane was in before.
pub struct Collective(Option<SourceLocation>);

#[track_caller]
pub fn collective() -> Collective {
    Collective(current().site.replace(Some(Location::caller())))
}

impl Drop for Collective {
    fn drop(&mut self) {
        current().site.set(self.0);
    }
}

#[track_caller]
pub fn access<T>(address: *mut T, access: Access<'_>) -> *mut T {
    let machine = current();
    if machine.races.borrow().is_none() {
        machine.count_access();
        return address;
    }
    stacks::ensure_headroom();
    if machine.random(|generator| generator.u8(..8) == 0).unwrap_or_default() {
        machine.suspend(Suspension::Idle(0));
    }
    // SAFETY: `Cells::set` has checked the address, and is about to write this many bytes there.
    if matches!(access, Access::Set(new) if new == unsafe { slice::from_raw_parts(address.cast::<u8>(), new.len()) }) {
        return address;
    }
    let writes = !matches!(access, Access::Get);
    let is_set = matches!(access, Access::Set(_));
    let site = Location::caller();
    let conflict = machine.races.borrow_mut().as_mut().and_then(|races| {
        let place = machine.place.get();
        let lane = machine.lane.get();
        let touch = Touch { time: races.tick(), place, lane, part: races.part(place), writes, is_set, site };
        races.touch(address.addr(), touch, machine.is_on_chip(address.cast()))
    });
    if let Some(other) = conflict {
        let verb = |writes| if writes { "write" } else { "read" };
        let by = other.part.map_or("the supervisor".into(), |part| format!("a child's logical block {}", part.index));
        panic!(
            "conflicting accesses: nothing orders this {} after the {} at {}:{}, by lane {} of {by}",
            verb(writes),
            verb(other.writes),
            other.site.file(),
            other.site.line(),
            other.lane
        );
    }
    address
}

pub fn with_races(note: impl FnOnce(&mut Races)) {
    stacks::ensure_headroom();
    current().races.borrow_mut().as_mut().map(note);
}

pub fn taken(place: u32) {
    current().turns.borrow_mut().iter_mut().for_each(|turns| turns.begin(0, place.into()));
}

pub fn launched(entry: u32, awaited: u32) {
    with_races(|races| races.launched(entry as usize, awaited as usize));
}

pub fn running(entry: u32, index: u32) {
    with_races(|races| races.running(current().place.get(), entry as usize, index));
}

pub fn finished(entry: u32) {
    with_races(|races| races.finished(entry as usize));
}
