//! Lanes that diverge and threads that race corrupt no memory.

use anyhow::Result;
use dwell::{Error, Options};
use dwell_tests::services::astray::Astray;
use dwell_tests::services::counter::Counter;
use dwell_tests::services::gated::GatedTeam;

use crate::rig::{Rig, Test, assert_says, on_threads, under_load};

pub const TESTS: &[Test] = crate::tests![
    a_buffer_that_some_lanes_keep_is_not_given_back,
    no_reply_is_sent_while_lanes_are_still_in_the_handler,
    a_diverged_allocation_ends_only_its_service,
    a_flag_and_a_ring_work_on_a_lanes_stack,
    threads_that_race_on_cells_read_whole_elements,
    two_services_add_to_one_float,
    a_lane_that_spins_on_a_cell_lets_other_blocks_run,
];

const LANES: u32 = 128;
const DIVERGED: &[&str] = &["lanes have diverged", "`block.once`"];

fn a_buffer_that_some_lanes_keep_is_not_given_back(rig: &Rig) -> Result<()> {
    let mut astray = rig.device.start::<Astray>()?;
    for givers in [1, 32, LANES - 1] {
        astray.keep(rig.device.upload(&[7, 8])?)?;
        assert_says(astray.give_back(&rig.cells(1)?, givers), &["`Astray::give_back`", "return different buffers"]);
        astray = astray.restart()?;
    }
    astray.keep(rig.device.upload(&[7, 8])?)?;
    assert_eq!(astray.give_back(&rig.cells(1)?, LANES)?.to_vec()?, [7, 8]);
    Ok(())
}

fn no_reply_is_sent_while_lanes_are_still_in_the_handler(rig: &Rig) -> Result<()> {
    let mut astray = rig.device.start::<Astray>()?;
    for prompt in [1, 32, LANES - 32, LANES - 1] {
        assert_says(astray.straggle(&rig.cells(1)?, prompt, &mut rig.device.zeroed(1000)?), DIVERGED);
        astray = astray.restart()?;
    }
    let mut out = rig.device.zeroed(1000)?;
    astray.straggle(&rig.cells(1)?, 0, &mut out)?;
    assert_eq!(out.to_vec()?, [1; 1000]);

    assert_says(astray.straggle_before_reply(), DIVERGED);
    assert_says(astray.restart()?.straggle_in_child(&rig.cells(1)?), DIVERGED);
    Ok(())
}

fn a_diverged_allocation_ends_only_its_service(rig: &Rig) -> Result<()> {
    under_load(&rig.device.start::<Counter>()?, drop, || {
        let mut astray = rig.device.start_with::<Astray>(Options::new().spare_on_chip(16 << 10))?;
        for offset in [0, 4099, u32::MAX - 15] {
            let outcome = astray.forge(&rig.cells(1)?, offset);
            assert!(matches!(outcome, Err(Error::Panicked(_))), "{outcome:?}");
            astray = astray.restart()?;
        }
        Ok(())
    })
}

fn a_flag_and_a_ring_work_on_a_lanes_stack(rig: &Rig) -> Result<()> {
    let values = || (1..=300).map(|i| i * 0x0001_0000_0001);
    let replies = rig.device.start::<Astray>()?.map().through_locals(values())?;
    assert_eq!(replies, Vec::from_iter(values().map(|value| [value, value + 1])));
    Ok(())
}

fn threads_that_race_on_cells_read_whole_elements(rig: &Rig) -> Result<()> {
    let cells = rig.device.mapped::<u64>(100)?.into_cells()?;
    on_threads(3, |thread| {
        for _ in 0..2000 {
            cells.write_at(1, &[u64::from_ne_bytes([thread as u8; 8]); 99])?;
            assert!(cells.to_vec()?.iter().all(|word| *word == word.rotate_left(8)));
        }
        Ok(())
    })?;
    Ok(())
}

fn two_services_add_to_one_float(rig: &Rig) -> Result<()> {
    let total = rig.device.zeroed::<f32>(1)?.into_cells()?;
    let services = [rig.device.start::<Astray>()?, rig.device.start::<Astray>()?];
    on_threads(2, |i| Ok((0..20).try_for_each(|_| services[i as usize].add_ones(&total, 20_000))?))?;
    assert_eq!(total.to_vec()?, [800_000.0]);
    Ok(())
}

fn a_lane_that_spins_on_a_cell_lets_other_blocks_run(rig: &Rig) -> Result<()> {
    let cells = rig.cells(2)?;
    rig.device.start::<GatedTeam>()?.rendezvous(&cells)?;
    assert_eq!(cells.to_vec()?, [1, 1]);
    Ok(())
}
