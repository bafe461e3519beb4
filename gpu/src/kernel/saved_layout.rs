//! Pins the order of what a hand-off saves.
//!
//! An upgrade hands that to code from any release, so these are the numbers of wire version 1. The types of the header, the
//! scheduler and the worker each have a test of their own beside them. A new field must go into padding, and be right whatever
//! an older release leaves there. `wire.rs` in dwell-shared pins the mailbox and the control block.

use std::boxed::Box;
use std::vec::Vec;

use dwell_shared::control_block::ControlBlock;
use dwell_shared::mailbox::{LEAVE, LeaseParams, ServiceMailbox};

use crate::__private::Linked;
use crate::context::Layout;
use crate::primitives::Chunk;
use crate::service::layout;
use crate::{Block, Flow, Kept, OnChip, PerLane, Service, State};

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
    let stride = (on_chip + Sample::MANIFEST.saved).next_multiple_of(align_of::<ControlBlock>());
    let mut saved = std::vec![Chunk(0); 2 * stride / size_of::<Chunk>()];
    // SAFETY: both are all numbers.
    let (mut mailbox, mut control_block) =
        unsafe { (Box::<ServiceMailbox>::new_zeroed().assume_init(), Box::<ControlBlock>::new_zeroed().assume_init()) };
    mailbox.signals.command = LEAVE;
    let lease = LeaseParams {
        mailbox: &raw mut *mailbox as u64,
        saved: saved.as_mut_ptr() as u64,
        number: 0,
        length: 0,
        on_chip: on_chip as u64,
        workers: 1,
        stride: stride as u64,
        control_block: &raw mut *control_block as u64,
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
    let Layout { times, scratch, request, reply, pool, .. } = layout::<Sample>();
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
