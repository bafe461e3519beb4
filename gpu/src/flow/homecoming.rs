//! Seeing children finish, and combining their results. Lane `i` of a warp watches entry `i` of the board.
//!
//! Every `unsafe` function here needs a whole warp that has the schedule and the records to itself.

use core::hint::cold_path;

use bytemuck::Pod;
use dwell_shared::board;
use dwell_shared::hub::{MAX_SHARES, Outcome};
use dwell_shared::journal::Span;
use dwell_shared::mailbox::Lease;

use super::launch::home_count;
use super::record::{Asking, CELLS, Entry, Schedule, bits, cell, entry, owner, schedule};
use crate::hardware::{self, OnDevice};
use crate::supervisor::{profile, workspace::desk};
use crate::{Service, WARP, warp};

const LANES: u32 = WARP as u32;

/// All that a look needs, read beforehand. It holds until a child is launched or comes home.
pub struct Lookout {
    busy: u32,
    own: Entry,
    count: OnDevice,
    has_timeline: bool,
    is_first: bool,
}

impl Lookout {
    #[inline(always)]
    pub unsafe fn new() -> Self {
        let lane = hardware::lane() as u32 % LANES;
        // SAFETY: the caller's promise.
        unsafe {
            let has_timeline = u64::from((*desk()).watch) & Lease::TIMELINE != 0;
            let (busy, count) = ((*schedule()).busy, home_count((*desk()).hub, lane));
            Self { busy, own: *entry(lane), count, has_timeline, is_first: lane == 0 }
        }
    }

    /// Looks once. It notes the children whose shares are all home, and gives a bit for each one's flow.
    #[inline(always)]
    pub unsafe fn look<S: Service>(&self) -> u32 {
        if self.busy == 0 {
            return 0;
        }
        let (home, mut flows) = (hardware::ballot(board::look(self.count) as u32 == self.own.mark) & self.busy, 0);
        for place in bits(home) {
            let child = hardware::shuffle(self.own.child, place as usize);
            let (slot, shares, number) = (child & 0xff, child >> 8 & 0x3ff, child >> 18);
            let (record, bit) = owner(slot);
            // One lane has acquired the child's writes, and this passes them on.
            hardware::warp_barrier();
            // SAFETY: the caller's promise. Only the first lane writes.
            unsafe {
                S::gather(Gather { slot, place, shares, number });
                if self.is_first {
                    ((*record).unfinished, (*schedule()).busy) = ((*record).unfinished & !bit, self.busy & !home);
                    hardware::finished(place);
                    if self.has_timeline {
                        cold_path();
                        let span = Span { kind: Span::CHILD, track: place as u8, number: number as u16 };
                        profile::send(span, (*schedule()).launched_at[place as usize % WARP], hardware::now());
                    }
                }
            }
            flows |= 1 << (slot / CELLS);
        }
        flows
    }
}

/// Whether there is one flow with one child, which is running and whose end no timeline needs. The caller
/// must be the flows' warp, or a lane of it.
#[inline(always)]
pub unsafe fn has_lone_child() -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let (Schedule { live, busy, waiting, .. }, watch) = (&*schedule(), u64::from((*desk()).watch));
        live.is_power_of_two() & busy.is_power_of_two() & (*waiting == 0) & (watch & Lease::TIMELINE == 0)
    }
}

/// Waits a while for a child that has no result, inside its flow's turn, and says whether it has finished.
/// The flow then goes on at once, which saves the half microsecond that it takes to resume it.
///
/// It waits only if that child is all that anything waits for. Only the flow's lane calls it, with a child
/// that has not finished.
#[inline(always)]
pub unsafe fn linger(slot: u32) -> bool {
    const LOOKS: u32 = 128;
    // SAFETY: the caller's promise, so the one busy entry is this slot's.
    unsafe {
        let is_asking = (*owner(slot).0).callback.stage != Asking::No;
        if !core::mem::take(&mut (*schedule()).may_linger) || is_asking || !has_lone_child() {
            return false;
        }
        let place = (*schedule()).busy.trailing_zeros();
        let (count, mark) = (home_count((*desk()).hub, place), (*entry(place)).mark);
        for looks in 0..LOOKS {
            let posted = (&raw const (*desk()).posted).read_volatile();
            if board::look(count) as u32 == mark {
                ((*owner(slot).0).unfinished, (*schedule()).busy) = (0, 0);
                hardware::finished(place);
                return true;
            } else if posted != 0 {
                break;
            }
            hardware::idle(looks);
        }
        false
    }
}

/// A finished child whose shares' results are to be combined.
pub struct Gather {
    slot: u32,
    place: u32,
    shares: u32,
    number: u32,
}

impl Gather {
    /// The child's number.
    #[inline(always)]
    pub fn child(&self) -> u32 {
        self.number
    }

    /// Combines them in an order that depends only on how many there are.
    ///
    /// # Safety
    ///
    /// `R` must be the child's result.
    #[inline(always)]
    pub unsafe fn with<R: Pod>(self, combine: impl Fn(R, R) -> R) {
        const DEPTH: u32 = 5;
        // SAFETY: every share has written its result, which has been acquired.
        unsafe {
            let (record, bit) = owner(self.slot);
            // A child that was cancelled has no handle, and may have no results.
            if (*record).held & bit == 0 {
                return;
            }
            let (shares, lane) = (self.shares, hardware::lane() as u32 % LANES);
            let results = (&raw const (*(*desk()).hub).results).cast::<Outcome>().add(self.place as usize * MAX_SHARES);
            let result = |share: u32| results.add(share.min(shares - 1) as usize).cast::<R>().read();
            let (mut value, mut first) = (R::zeroed(), lane);
            while first < shares {
                // All the loads come first, so that they overlap.
                let loaded: [R; DEPTH as usize] = core::array::from_fn(|i| result(first + i as u32 * LANES));
                for (i, &other) in loaded.iter().enumerate() {
                    match first + i as u32 * LANES {
                        share if share == lane => value = other,
                        share if share < shares => value = combine(value, other),
                        _ => {}
                    }
                }
                first += DEPTH * LANES;
            }
            for step in (0..const { WARP.ilog2() }).map(|level| 1 << level) {
                let other = warp::shuffle(value, (lane + step) as usize);
                if lane + step < shares.min(LANES) {
                    value = combine(value, other);
                }
            }
            if lane == 0 {
                (&raw mut (*cell(self.slot)).result).cast::<R>().write(value);
            }
        }
    }
}
