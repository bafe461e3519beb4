//! Views check their bounds, votes agree with counting, and on-chip memory can be used again.

use anyhow::Result;
use dwell::Options;
use dwell_tests::services::views::{TABLES, Views};

use crate::rig::{Rig, Test, assert_says, eventually, leased, line_of};

pub const TESTS: &[Test] = crate::tests![
    rows_of_any_shape_are_transposed,
    cells_are_reached_sixteen_bytes_at_a_time,
    every_kind_of_index_is_checked_and_names_its_line,
    a_write_waits_for_lanes_that_still_read,
    votes_agree_with_counting,
    tables_are_loaded_again_in_the_room_that_they_gave_back,
];

fn rows_of_any_shape_are_transposed(rig: &Rig) -> Result<()> {
    let views = rig.device.start::<Views>()?;
    for (height, width) in [(1, 1), (2, 33), (7, 64), (101, 3)] {
        let from = rig.device.upload(&Vec::from_iter(0..height * width))?;
        let mut to = rig.device.zeroed(from.len())?;
        views.transpose(&from, &mut to, width.into())?;
        assert_eq!(to.to_vec()?, Vec::from_iter((0..height * width).map(|i| i % height * width + i / height)));
    }
    assert_says(views.transpose(&rig.device.zeroed(4)?, &mut rig.device.zeroed(4)?, 0), &["a row must have from 1"]);
    Ok(())
}

fn cells_are_reached_sixteen_bytes_at_a_time(rig: &Rig) -> Result<()> {
    let mut values = rig.device.upload(&Vec::from_iter((0..1003).map(|i| i as f32)))?;
    rig.device.start::<Views>()?.double(&mut values)?;
    assert_eq!(values.to_vec()?, Vec::from_iter((0..1003).map(|i| if i < 1000 { 2 * i } else { i } as f32)));
    Ok(())
}

fn every_kind_of_index_is_checked_and_names_its_line(rig: &Rig) -> Result<()> {
    let views = rig.device.start::<Views>()?;
    for (how, a, b, expected) in
        [(0, 95, 0, 95), (1, 94, 96, 189), (1, 96, 96, 0), (2, 18, 5, 460), (3, 7, 0, 7), (4, 2, 5, 9)]
    {
        assert_eq!(views.look(how, a, b)?, expected, "{how}");
    }
    views.stop()?;
    // The simulator has `core`'s own messages for plain slices, which have the numbers.
    for (how, a, b, code, message) in [
        (0, 96, 0, "ring[a]", "index out of bounds"),
        (0, -1, 0, "ring[a]", "index out of bounds"),
        (1, 5, 97, "ring[a as u32..b]", "range out of bounds"),
        (1, 5, 4, "ring[a as u32..b]", "range out of bounds"),
        (2, 19, 5, "ring.rows(b)", "row out of bounds"),
        (2, 1 << 16, 1 << 16, "ring.rows(b)", "row out of bounds"),
        (2, -1, 1, "ring.rows(b)", "row out of bounds"),
        (3, -1, 0, "plain[a as usize]", "index out of bounds"),
        (4, 3, 200, "plain[a as usize..", "range"),
    ] {
        let place = format!("views.rs:{}: {message}", line_of("views", code));
        assert_says(rig.device.start::<Views>()?.look(how, a, b), &[&place, "lane 95"]);
    }
    Ok(())
}

fn a_write_waits_for_lanes_that_still_read(rig: &Rig) -> Result<()> {
    let turns = rig.rounds(4, 20_000) as u32;
    assert_eq!(rig.device.start::<Views>()?.turn(turns)?, std::array::from_fn(|i| (i as u32 + 32 * turns) % 96));
    Ok(())
}

fn votes_agree_with_counting(rig: &Rig) -> Result<()> {
    let views = rig.device.start::<Views>()?;
    let mut rng = fastrand::Rng::with_seed(1);
    for len in [1usize, 31, 96, 97, 1000] {
        let last_only = Vec::from_iter((0..len).map(|i| u8::from(i + 1 == len)));
        let all_but_last = Vec::from_iter(last_only.iter().map(|flag| 1 - flag));
        for flags in
            [vec![0; len], vec![1; len], last_only, all_but_last, Vec::from_iter((0..len).map(|_| rng.u8(..2)))]
        {
            let mut bits = rig.device.upload(&vec![u32::MAX; len.div_ceil(32)])?;
            let count = flags.iter().map(|&flag| u32::from(flag)).sum::<u32>();
            let expected = [(count > 0).into(), (count == len as u32).into(), count];
            assert_eq!(views.vote(&rig.device.upload(&flags)?, &mut bits)?, expected);
            let word = |flags: &[u8]| flags.iter().rev().fold(0, |word, &flag| word << 1 | u32::from(flag));
            assert_eq!(bits.to_vec()?, Vec::from_iter(flags.chunks(32).map(word)));
        }
    }
    let mut results = rig.device.zeroed(3)?;
    views.vote_in_warps(&[0, u32::MAX, 0x8000_0011], &mut results)?;
    assert_eq!(results.to_vec()?, [[0; 4], [1, 1, 32, u32::MAX], [1, 0, 3, 0x8000_0011]]);
    assert_says(views.vote(&rig.device.zeroed(33)?, &mut rig.device.zeroed(1)?), &["too short for the ballot"]);
    Ok(())
}

fn tables_are_loaded_again_in_the_room_that_they_gave_back(rig: &Rig) -> Result<()> {
    const MOST: u32 = 100;
    // However the others lie, one of the gaps between them has room for a table.
    let room = (2 * TABLES as u32 - 1) * MOST;
    let views = rig.device.start_with::<Views>(leased(200).spare_on_chip(4 * room as usize))?;
    let mut rng = fastrand::Rng::with_seed(2);
    let mut sums = [0; TABLES];
    for round in 1..=rig.rounds(150, 100_000) as u32 {
        let (which, len) = (rng.usize(..TABLES), rng.u32(..=MOST));
        sums[which] = len * round;
        assert_eq!(views.reload(which as u32, len, round)?, sums);
        if round % 50 == 0 {
            let leases = views.stats().leases;
            eventually("it has handed over", || views.stats().leases > leases + 1)?;
        }
    }
    for which in [2, 0, 3, 1] {
        views.reload(which, 0, 0)?;
    }
    assert_eq!(views.reload(1, room, 1)?, [0, room, 0, 0]);
    views.stop()?;

    let views = rig.device.start_with::<Views>(Options::new().spare_on_chip(64))?;
    views.reload(0, 16, 1)?;
    assert_says(views.reload(1, 1, 1), &["out of on-chip memory", "`Block::free`"]);
    Ok(())
}
