//! Pins what a hand-off saves of the runtime.
//!
//! An upgrade hands that to code from any release, so these are the numbers of wire version 1. A new field must go into
//! padding, and be right whatever an older release leaves there. `wire.rs` in dwell-shared pins the mailbox and the hub.

use core::mem::offset_of;
use std::boxed::Box;
use std::vec::Vec;

use dwell_shared::board::Task;
use dwell_shared::hub::Hub;
use dwell_shared::journal::Pen;
use dwell_shared::mailbox::{LEAVE, Lease, Mailbox};

use super::pacer::{Forecast, Pacer};
use super::workspace::{Cursors, Desk, Layout, Request};
use crate::__private::Linked;
use crate::events::Counts;
use crate::flow::record::{Asking, Cell, Entry, Question, Record, Schedule, Stage};
use crate::flow::worker::Choice;
use crate::hardware::Chunk;
use crate::{Block, Flow, Kept, OnChip, PerLane, Service, State};

/// The offsets of a type's fields, and then its size.
macro_rules! layout {
    ($type:ty: $($field:ident)*) => {
        [$(offset_of!($type, $field),)* size_of::<$type>()]
    };
}

#[test]
fn the_desk_keeps_its_layout() {
    assert_eq!(
        layout!(Desk: mailbox saved request pacer faulted used limit deadline left_at hub workers posted polled home watch started_at pens events cursors),
        [0, 8, 16, 32, 48, 52, 56, 64, 72, 80, 88, 92, 96, 104, 112, 120, 128, 176, 208, 464]
    );
    assert_eq!(layout!(Request: method bytes id client reply_at), [0, 4, 8, 12, 14, 16]);
    assert_eq!(layout!(Pacer: misses delay replied_at), [0, 4, 8, 16]);
    assert_eq!(layout!(Pen: written taken lost), [0, 8, 16, 24]);
    assert_eq!(layout!(Counts: written lost taken stalled), [0, 8, 16, 24, 32]);
    assert_eq!(layout!(Cursors: requests replies), [0, 128, 256]);
}

#[test]
fn the_flows_and_workers_keep_their_layout() {
    assert_eq!(
        layout!(Schedule: launch busy waiting live due asking may_linger forecast entries launched_at queue),
        [0, 8, 12, 16, 20, 24, 28, 32, 48, 304, 560, 816]
    );
    assert_eq!(layout!(Forecast: alone replied started_at took), [0, 1, 4, 8, 12]);
    assert_eq!(layout!(Entry: mark child), [0, 4, 8]);
    assert_eq!(
        layout!(Record: request stage held unfinished is_private reply_bytes started_at callback message cells future),
        [0, 16, 20, 24, 28, 29, 32, 48, 96, 224, 608, 2144]
    );
    assert_eq!(layout!(Question: pacer address number outcome stage held words), [0, 16, 24, 28, 32, 33, 34, 48]);
    assert_eq!(layout!(Cell: result generation after number is_grid), [0, 32, 36, 44, 46, 48]);
    assert_eq!(layout!(Task: passed name blocks first arguments), [0, 4, 8, 12, 16, 128]);
    assert_eq!(
        [
            offset_of!(Choice, task),
            offset_of!(Choice, entry),
            offset_of!(Choice, index),
            offset_of!(Choice, resumed),
            offset_of!(Choice, partial)
        ],
        [0, 128, 132, 136, 144]
    );
    assert_eq!(
        [Stage::Running, Stage::Cancelling, Stage::Returned, Stage::Cancelled].map(|stage| stage as u32),
        [0, 1, 2, 3]
    );
    assert_eq!([Asking::No, Asking::Unsent, Asking::Sent, Asking::Answered].map(|stage| stage as u8), [0, 1, 2, 3]);
}

const LANES: usize = 64;

#[derive(State)]
struct Sample {
    worker: u8,
    own: PerLane<[u16; 2]>,
    table: OnChip<u32, 3>,
    kept: Kept<u32>,
    last: u64,
}

#[crate::service(lanes = 64, workers = 1, flows = 2)]
impl Sample {
    fn init(block: &mut Block) -> Self {
        let worker = block.worker().map_or(7, |_| 8);
        let own = block.each_lane((), |lane, ()| [lane.index() as u16, 1000 + lane.index() as u16]);
        Self { worker, own, table: block.on_chip(|i| 50 + i as u32), kept: Kept::default(), last: 9 }
    }

    pub async fn echo(_flow: Flow<'_, Self>, words: [u64; 9]) -> [u64; 9] {
        words
    }
}

/// What the supervisor and the worker save after `init`.
fn saved_after_init() -> [Vec<u8>; 2] {
    let on_chip = Sample::MANIFEST.on_chip;
    let stride = (on_chip + Sample::MANIFEST.saved).next_multiple_of(align_of::<Hub>());
    let mut saved = std::vec![Chunk(0); 2 * stride / size_of::<Chunk>()];
    // SAFETY: both are all numbers.
    let (mut mailbox, mut hub) =
        unsafe { (Box::<Mailbox>::new_zeroed().assume_init(), Box::<Hub>::new_zeroed().assume_init()) };
    mailbox.signals.command = LEAVE;
    let lease = Lease {
        mailbox: &raw mut *mailbox as u64,
        saved: saved.as_mut_ptr() as u64,
        number: 0,
        length: 0,
        on_chip: on_chip as u64,
        workers: 1,
        stride: stride as u64,
        hub: &raw mut *hub as u64,
        watch: 0,
    };
    let service = Linked::of::<Sample>();
    let machine = (service.build)(1, None);
    // SAFETY: the machine is this service's, and the lease's memory is as large as its manifest says.
    unsafe {
        assert!((service.run)(machine, &lease));
        (service.scrap)(machine);
    }
    let bytes = Vec::from_iter(saved.iter().flat_map(|chunk| chunk.0.to_ne_bytes()));
    [bytes[..stride].to_vec(), bytes[stride..].to_vec()]
}

#[test]
fn a_block_saves_its_on_chip_memory_and_then_its_fields_in_order() {
    let Layout { times, scratch, request, reply, pool, .. } = Layout::of::<Sample>();
    assert_eq!([times, scratch, request, reply, pool], [5568, 5584, 5712, 5808, 5904]);
    assert_eq!([Sample::MANIFEST.on_chip, Sample::MANIFEST.saved], [5920, 320]);

    // Each field is padded to 16 bytes. The lanes' first halves come before their second ones.
    let padded = |bytes: &[u8]| [bytes, &[0; 16][bytes.len()..]].concat();
    let halves = [0, 1000].map(|first| Vec::from_iter((first..).take(LANES).flat_map(u16::to_le_bytes))).concat();
    let table = padded(bytemuck::bytes_of(&[pool as u32, 3]));
    for (saved, worker) in saved_after_init().into_iter().zip([7, 8]) {
        let (on_chip, fields) = saved.split_at(Sample::MANIFEST.on_chip);
        assert_eq!(on_chip[pool..][..12], *bytemuck::bytes_of(&[50u32, 51, 52]));
        let expected = [padded(&[worker]), halves.clone(), table.clone(), padded(&[]), padded(&[9])].concat();
        assert_eq!(fields[..Sample::MANIFEST.saved], expected);
    }
}
