//! Finding pairs of accesses to one element that nothing orders, of which one is a `set` that changes it.
//!
//! Lanes take turns, so one counter can time every event. Two accesses are ordered if a barrier of their block or warp lies
//! between them, or the end of the first one's child and then the launch of the second one's, or if the second one's child
//! waits for the first one's. Within a team they are also ordered by a collective, or by a chain of signals.

use core::panic::Location;
use std::{collections::HashMap, vec::Vec};

use dwell_shared::task_queue::ENTRIES;

use crate::primitives::WARP;

pub type SourceLocation = &'static Location<'static>;

/// One logical block of one child, which is named by its place among all that were launched.
#[derive(Clone, Copy, PartialEq)]
pub struct LogicalBlock {
    child: usize,
    pub index: u32,
}

/// One access to an element.
#[derive(Clone, Copy)]
pub struct Touch {
    pub time: u64,
    /// The machine's place for the block.
    pub place: usize,
    pub lane: usize,
    /// The supervisor has none.
    pub part: Option<LogicalBlock>,
    pub writes: bool,
    pub is_set: bool,
    pub site: SourceLocation,
}

#[derive(Clone, Default)]
struct BlockHistory {
    part: Option<LogicalBlock>,
    /// When the block, and each of its warps, last passed a barrier.
    synced_at: u64,
    warps_synced_at: [u64; 32],
    /// When it entered a team's latest even step, and its latest odd one.
    entered_at: [u64; 2],
    /// For each place, the time before which this block has seen that one's accesses, through its team.
    seen_until: Vec<u64>,
    /// What it had seen at each signal that it has given in its team.
    signals: Vec<Vec<u64>>,
}

struct ChildHistory {
    launched_at: u64,
    /// When the supervisor saw it finish.
    finished_at: u64,
    /// The child that it was launched to wait for.
    awaited: Option<usize>,
}

pub struct Races {
    time: u64,
    places: Vec<BlockHistory>,
    children: Vec<ChildHistory>,
    /// The child that each entry of the task queue holds.
    entries: [usize; ENTRIES],
    /// Each element's last `set`, and its last other accesses by two lanes.
    touches: HashMap<usize, [Option<Touch>; 3]>,
}

impl Races {
    pub fn new(places: usize) -> Self {
        let places = std::vec![BlockHistory { seen_until: std::vec![0; places], ..BlockHistory::default() }; places];
        Self { time: 0, places, children: Vec::new(), entries: [0; _], touches: HashMap::new() }
    }

    pub fn tick(&mut self) -> u64 {
        self.time += 1;
        self.time
    }

    /// Notes that a block, or one of its warps, has passed a barrier.
    pub fn synced(&mut self, place: usize, warp: Option<usize>) {
        let time = self.tick();
        let block = &mut self.places[place];
        *warp.map_or(&mut block.synced_at, |warp| &mut block.warps_synced_at[warp]) = time;
    }

    pub fn launched(&mut self, entry: usize, awaited: usize) {
        let launched_at = self.tick();
        let awaited = (awaited != entry).then(|| self.entries[awaited]);
        self.entries[entry] = self.children.len();
        self.children.push(ChildHistory { launched_at, finished_at: u64::MAX, awaited });
    }

    pub fn running(&mut self, place: usize, entry: usize, index: u32) {
        self.places[place].part = Some(LogicalBlock { child: self.entries[entry], index });
    }

    pub fn entered_step(&mut self, place: usize, step: u32) {
        let block = &mut self.places[place];
        block.entered_at[step as usize % 2] = block.synced_at;
    }

    pub fn passed_step(&mut self, place: usize, step: u32, members: impl Iterator<Item = usize>) {
        for member in members {
            self.places[place].seen_until[member] = self.places[member].entered_at[step as usize % 2];
        }
    }

    pub fn signalled(&mut self, place: usize, count: usize) {
        let block = &mut self.places[place];
        block.signals.truncate(count.saturating_sub(1));
        block.seen_until[place] = block.synced_at;
        block.signals.push(block.seen_until.clone());
    }

    pub fn saw_signals(&mut self, place: usize, from: usize, count: usize) {
        let theirs = count.checked_sub(1).and_then(|last| self.places[from].signals.get(last)).cloned();
        for (own, theirs) in self.places[place].seen_until.iter_mut().zip(theirs.unwrap_or_default()) {
            *own = theirs.max(*own);
        }
    }

    pub fn finished(&mut self, entry: usize) {
        self.children[self.entries[entry]].finished_at = self.tick();
    }

    /// What the block in this place is running.
    pub fn part(&self, place: usize) -> Option<LogicalBlock> {
        self.places[place].part
    }

    fn is_ordered(&self, earlier: &Touch, later: &Touch, on_chip: bool) -> bool {
        // Two logical blocks of one child share a worker only by chance.
        let siblings = earlier.part.zip(later.part).is_some_and(|(a, b)| a.child == b.child && a.index != b.index);
        if earlier.place == later.place && (on_chip || !siblings) {
            let block = &self.places[later.place];
            let warp = later.lane / WARP;
            let in_warp = earlier.lane / WARP == warp && earlier.time < block.warps_synced_at[warp];
            return earlier.lane == later.lane || earlier.time < block.synced_at || in_warp;
        }
        let published_at = earlier.part.map_or(earlier.time, |part| self.children[part.child].finished_at);
        siblings && earlier.time < self.places[later.place].seen_until[earlier.place]
            || published_at < later.part.map_or(later.time, |part| self.children[part.child].launched_at)
            || earlier.part.zip(later.part).is_some_and(|(earlier, later)| self.waits_for(later.child, earlier.child))
    }

    fn waits_for(&self, later: usize, earlier: usize) -> bool {
        let chain = core::iter::successors(Some(later), |&child| self.children[child].awaited);
        chain.skip(1).take_while(|&child| child >= earlier).any(|child| child == earlier)
    }

    /// Notes an access, and gives an earlier one that it conflicts with.
    pub fn touch(&mut self, address: usize, touch: Touch, on_chip: bool) -> Option<Touch> {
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
