//! The strict simulator finds races and divergence, and says where they are.

use anyhow::Result;
use dwell::{Client, Device};
use dwell_tests::services::crew::{Crew, mix};
use dwell_tests::services::team::Team;
use dwell_tests::services::witness::Witness;

use crate::rig::{Rig, Test, assert_says, exclusive, line_of};

pub const SIMULATOR_TESTS: &[Test] = crate::tests![
    a_race_between_lanes_names_both_accesses,
    a_race_between_logical_blocks_or_children_is_found_unless_they_are_ordered,
    diverged_collectives_are_both_named,
    a_seed_gives_its_own_schedule_every_time,
    sound_flows_raise_no_alarm,
    a_flow_sees_nothing_of_an_earlier_stream_or_callback_in_the_same_memory,
];

fn witness(seed: u64) -> Result<(Device, Client<Witness>)> {
    let device: Device = format!("strict:{seed}").parse()?;
    Ok((device.clone(), device.start::<Witness>()?))
}

fn place(text: &str) -> String {
    format!("witness.rs:{}", line_of("witness", text))
}

fn a_race_between_lanes_names_both_accesses(_: &Rig) -> Result<()> {
    for (seed, step) in [(1, 1), (2, 32), (3, 63)] {
        let (_, witness) = witness(seed)?;
        witness.peek(0)?;
        assert_says(witness.peek(step), &["conflicting accesses", &place("table.set(i, 1"), &place("table.get((i")]);
    }
    Ok(())
}

fn a_race_between_logical_blocks_or_children_is_found_unless_they_are_ordered(_: &Rig) -> Result<()> {
    for seed in 0..4 {
        let stamp = |blocks, stride, ordered| {
            let (device, witness) = witness(seed)?;
            anyhow::Ok(witness.stamp_twice(&device.zeroed(8)?.into_cells()?, blocks, stride, ordered)?)
        };
        stamp(5, 1, 1).and(stamp(1, 1, 1))?;
        assert_says(stamp(5, 0, 1), &["child `stamp`", "conflicting", "logical block", &place("cells.set(part")]);
        assert_says(stamp(1, 1, 0), &["child `stamp`", "conflicting", "logical block 0"]);
    }
    Ok(())
}

fn diverged_collectives_are_both_named(_: &Rig) -> Result<()> {
    let (device, witness) = witness(7)?;
    let outcome = witness.diverge(&device.zeroed(1)?.into_cells()?);
    assert_says(outcome, &["lanes have diverged", &place("return block.sum"), &place("block.max")]);
    Ok(())
}

fn a_seed_gives_its_own_schedule_every_time(_: &Rig) -> Result<()> {
    let first_to_fail = |seed| match witness(seed)?.1.fail_at_barrier(0, 63) {
        Err(dwell::Error::Panicked(panic)) => Ok(panic.lane),
        other => anyhow::bail!("it gave {other:?}"),
    };
    let lanes = || (0..6).map(first_to_fail).collect::<Result<Vec<_>>>();
    let once = lanes()?;
    assert!(once == lanes()? && once.iter().any(|&lane| lane != once[0]), "{once:?}");
    Ok(())
}

fn sound_flows_raise_no_alarm(_: &Rig) -> Result<()> {
    let device = Device::strict_simulator(5)?;
    let team = device.start::<Team>()?;
    let cells = device.zeroed(200)?.into_cells()?;
    assert_eq!(team.pairs(&cells, 30, 1)?, 0);
    team.chain(&cells, 12)?;
    assert_eq!(team.search(&device.upload(&Vec::from_iter((0..400).map(|i| [i / 4, i % 199])))?, &cells)?, 199);
    assert_eq!(team.relay(50, |values| Ok(values.map(|value| value + 1)))?, [50; 9]);
    Ok(())
}

/// The strict bus may give a word's old value until the device acquires, and with one long lease it forgets none.
fn a_flow_sees_nothing_of_an_earlier_stream_or_callback_in_the_same_memory(_: &Rig) -> Result<()> {
    let device = Device::strict_simulator(1)?;
    let crew = device.start_with::<Crew>(exclusive().workers(1))?;
    let team = device.start_with::<Team>(exclusive().workers(1))?;
    for _ in 0..30 {
        let items = crew.flood(200, 0)?;
        // The flow fills the ring meanwhile, and then reads the count of items taken.
        std::thread::sleep(std::time::Duration::from_millis(5));
        let firsts = items.map(|item| item.map(|item| item[0])).collect::<dwell::Result<Vec<_>>>()?;
        assert_eq!(firsts, Vec::from_iter((0..200).map(|i| mix(i, 0))));
    }
    for round in 0..200 {
        assert_eq!(team.relay(1, |_| Ok([round; 9]))?, [round; 9]);
    }
    Ok(())
}
