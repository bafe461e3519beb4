//! The strict simulator's checks. `unchecked.rs` documents each hook.

use core::panic::Location;
use core::slice;
use std::{collections::HashMap, format, string::String, vec::Vec};

use dwell_shared::board::ENTRIES;

use super::machine::{Wait, current};
use super::stacks;
use crate::WARP;
use crate::hardware::Access;

pub type Site = &'static Location<'static>;

pub struct Collective(Option<Site>);

#[track_caller]
pub fn collective() -> Collective {
    Collective(current().site.replace(Some(Location::caller())))
}

impl Drop for Collective {
    fn drop(&mut self) {
        current().site.set(self.0);
    }
}

/// Says where two lanes wait that should be in one collective.
pub fn divergence(lanes: [(usize, Option<Site>); 2]) -> String {
    let [first, second] = lanes.map(|(lane, site)| match site {
        Some(site) => format!("lane {lane} is in the collective at {}:{}", site.file(), site.line()),
        None => format!("lane {lane} has left its collectives"),
    });
    format!("lanes have diverged: {first}, and {second}")
}

#[track_caller]
pub fn access<T>(address: *mut T, access: Access<'_>) -> *mut T {
    let running = current();
    if running.races.borrow().is_none() {
        running.count_access();
        return address;
    }
    stacks::ensure_headroom();
    if running.dice(|dice| dice.u8(..8) == 0).unwrap_or_default() {
        running.suspend(Wait::Idle(0));
    }
    let (writes, is_set) = match access {
        // SAFETY: the caller is about to write these bytes.
        Access::Set(new) if new == unsafe { slice::from_raw_parts(address.cast(), new.len()) } => return address,
        Access::Set(_) => (true, true),
        Access::Update => (true, false),
        Access::Get => (false, false),
    };
    let (lane, place, site) = (running.lane.get(), running.place.get(), Location::caller());
    let on_chip = running.is_on_chip(address.cast());
    let conflict = running.races.borrow_mut().as_mut().and_then(|races| {
        let touch = Touch { time: races.tick(), place, lane, part: races.places[place].part, writes, is_set, site };
        races.touch(address.addr(), touch, on_chip)
    });
    if let Some(other) = conflict {
        let ours = if writes { "write" } else { "read" };
        let (theirs, site) = (if other.writes { "write" } else { "read" }, other.site);
        let by = other.part.map_or("the supervisor".into(), |(_, index)| format!("a child's logical block {index}"));
        panic!(
            "conflicting accesses: nothing orders this {ours} after the {theirs} at {}:{}, by lane {} of {by}",
            site.file(),
            site.line(),
            other.lane
        );
    }
    address
}

fn with_races(note: impl FnOnce(&mut Races)) {
    stacks::ensure_headroom();
    current().races.borrow_mut().iter_mut().next().map(note);
}

pub fn taken(place: u32) {
    current().turns.borrow_mut().iter_mut().for_each(|turns| turns.begin(0, place.into()));
}

pub fn launched(entry: u32) {
    with_races(|races| {
        let start = races.tick();
        races.entries[entry as usize] = races.children.len();
        races.children.push([start, u64::MAX]);
    });
}

pub fn running(entry: u32, index: u32) {
    with_races(|races| races.places[current().place.get()].part = Some((races.entries[entry as usize], index)));
}

pub fn finished(entry: u32) {
    with_races(|races| races.children[races.entries[entry as usize]][1] = races.tick());
}

#[derive(Clone, Copy)]
struct Touch {
    time: u64,
    /// The machine's place for the block.
    place: usize,
    lane: usize,
    /// The child and its logical block. The supervisor has none.
    part: Option<(usize, u32)>,
    writes: bool,
    is_set: bool,
    site: Site,
}

#[derive(Clone, Default)]
struct Place {
    part: Option<(usize, u32)>,
    /// When the block, and each of its warps, last passed a barrier.
    synced: u64,
    warps: [u64; 32],
}

/// Finds pairs of accesses to one element that nothing orders, of which one is a `set` that changes it.
pub struct Races {
    time: u64,
    places: Vec<Place>,
    /// When each child was launched, and when the supervisor saw it finish.
    children: Vec<[u64; 2]>,
    entries: [usize; ENTRIES],
    /// Each element's last `set`, and its last other accesses by two lanes.
    touches: HashMap<usize, [Option<Touch>; 3]>,
}

impl Races {
    pub fn new(places: usize) -> Self {
        let places = std::vec![Place::default(); places];
        Self { time: 0, places, children: Vec::new(), entries: [0; _], touches: HashMap::new() }
    }

    fn tick(&mut self) -> u64 {
        self.time += 1;
        self.time
    }

    /// Notes that a block, or one of its warps, has passed a barrier.
    pub fn synced(&mut self, place: usize, warp: Option<usize>) {
        let (time, place) = (self.tick(), &mut self.places[place]);
        *warp.map_or(&mut place.synced, |warp| &mut place.warps[warp]) = time;
    }

    fn is_ordered(&self, earlier: &Touch, later: &Touch, on_chip: bool) -> bool {
        // Two logical blocks of one child share a worker only by chance.
        let siblings = earlier.part.zip(later.part).is_some_and(|(a, b)| a.0 == b.0 && a.1 != b.1);
        if earlier.place == later.place && (on_chip || !siblings) {
            let (place, warp) = (&self.places[later.place], later.lane / WARP);
            let in_warp = earlier.lane / WARP == warp && earlier.time < place.warps[warp];
            return earlier.lane == later.lane || earlier.time < place.synced || in_warp;
        }
        let published = earlier.part.map_or(earlier.time, |(child, _)| self.children[child][1]);
        published < later.part.map_or(later.time, |(child, _)| self.children[child][0])
    }

    fn touch(&mut self, address: usize, touch: Touch, on_chip: bool) -> Option<Touch> {
        let [set, other, older] = self.touches.get(&address).copied().unwrap_or_default();
        let rivals = if touch.is_set { [set, other, older] } else { [set, None, None] };
        let is_own = |other: Touch| (other.place, other.lane, other.part) == (touch.place, touch.lane, touch.part);
        let kept = match other {
            _ if touch.is_set => [Some(touch), None, None],
            Some(other) if is_own(other) => [set, Some(touch), older],
            _ => [set, Some(touch), other],
        };
        self.touches.insert(address, kept);
        rivals.into_iter().flatten().find(|earlier| !self.is_ordered(earlier, &touch, on_chip))
    }
}
