//! Flows, children, keyed methods and callbacks.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use dwell::{Module, Options};
use dwell_tests::foreign::Driver;
use dwell_tests::services::counter::Counter;
use dwell_tests::services::team::{Grids, Team, UNSEEN};

use crate::rig::{Rig, Test, assert_says, eventually, exclusive, leased, on_threads};

pub const TESTS: &[Test] = crate::tests![
    children_reduce_over_any_number_of_blocks_in_a_repeatable_order,
    soak_pairs_never_start_early_or_read_stale_data,
    a_chain_keeps_its_order_and_the_reply_waits_for_dropped_children,
    a_cancelled_chain_ends_and_frees_its_entries,
    each_flow_has_its_own_copy_of_an_inline_slice,
    short_parents_finish_while_a_long_one_runs,
    a_loop_that_reads_the_state_lets_handlers_and_other_flows_run,
    a_request_that_finds_every_flow_taken_names_the_setting,
    a_long_flow_or_child_holds_up_no_blocking_operation,
    keyed_requests_reach_their_shard_in_order,
    a_full_board_loses_no_child_and_keeps_keys_in_order,
    a_new_child_gets_its_turn_though_a_lease_ends_after_each_logical_block,
    a_breadth_first_search_matches_the_cpu,
    a_flows_writes_to_host_memory_come_before_its_reply,
    a_callback_may_use_the_device_and_its_error_or_panic_comes_back,
    a_flow_whose_caller_has_gone_is_told_so,
    a_panic_in_a_flow_or_child_names_the_flow,
    an_upgrade_waits_for_running_flows,
    a_start_gets_the_blocks_of_a_service_that_was_just_dropped,
    workers_that_do_not_fit_are_refused_with_the_numbers,
    grids_run_beside_workers_and_a_burst_meets_back_pressure,
];

fn children_reduce_over_any_number_of_blocks_in_a_repeatable_order(rig: &Rig) -> Result<()> {
    for options in [leased(100), exclusive().workers(2)] {
        let team = rig.device.start_with::<Team>(options)?;
        let values = Vec::from_iter((0..1000).map(|_| fastrand::i64(..)));
        let workers = team.stats().workers as u64;
        let buffer = rig.device.upload(&values)?;
        // Under such short leases, the simulator hands off after nearly every logical block.
        let many = if rig.device.is_simulator() { 100 } else { 1000 };
        for blocks in [1, 2, 33, workers, workers + 1, many] {
            let tickets = [(); 5].map(|()| team.request().reductions(&buffer, blocks as u32).submit());
            let [indices, used, least, harmonic] = team.reductions(&buffer, blocks as u32)?;
            assert_eq!((indices, Some(&(least as i64))), ((0..blocks).sum(), values[..blocks as usize].iter().min()));
            assert!(used == workers || blocks < workers && (1..=workers).contains(&used));
            assert!((f32::from_bits(harmonic as u32) - (1..=blocks).map(|i| 1.0 / i as f32).sum::<f32>()).abs() < 1e-4);
            tickets.into_iter().try_for_each(|ticket| ticket?.wait().map(|other| assert_eq!(other[3], harmonic)))?;
        }
    }
    Ok(())
}

fn soak_pairs_never_start_early_or_read_stale_data(rig: &Rig) -> Result<()> {
    let team = rig.device.start_with::<Team>(leased(500).timeout(Duration::from_secs(200)))?;
    let pairs = rig.rounds(400, 1_000_000);
    let stale = on_threads(2, |seed| Ok(team.clone().pairs(&rig.cells(4000)?, pairs as u32 / 2, seed as u32)?))?;
    assert_eq!(stale, [0, 0]);
    rig.report(format_args!("{pairs} dependent pairs saw no stale cell, over {} leases", team.stats().leases));
    Ok(())
}

fn a_chain_keeps_its_order_and_the_reply_waits_for_dropped_children(rig: &Rig) -> Result<()> {
    let team = rig.device.start_with::<Team>(leased(100))?;
    let cells = rig.cells(1000)?;
    for steps in [1, 2, 30] {
        team.chain(&cells, steps)?;
        assert_eq!(cells.to_vec()?, [steps; 1000]);
    }
    Ok(())
}

fn a_cancelled_chain_ends_and_frees_its_entries(rig: &Rig) -> Result<()> {
    let team = rig.device.start_with::<Team>(leased(300))?;
    // More rounds than the task queue has entries.
    for round in 0..40 {
        let cells = rig.device.mapped::<u32>(64)?.into_cells()?;
        let ticket = team.request().chain(&cells, u32::MAX).submit()?;
        eventually("the chain runs", || cells.to_vec().is_ok_and(|cells| cells[0] > round % 5))?;
        ticket.cancel();
        assert!(matches!(ticket.wait(), Err(dwell::Error::Cancelled { .. })));
        // No child starts before the one that it follows has written every cell.
        let values = cells.to_vec()?;
        let (least, most) = (values.iter().min(), values.iter().max());
        assert!(least.zip(most).is_some_and(|(least, most)| most - least <= 1), "{values:?}");
    }
    assert_eq!(team.pairs(&rig.cells(100)?, 40, 1)?, 0);
    Ok(())
}

fn each_flow_has_its_own_copy_of_an_inline_slice(rig: &Rig) -> Result<()> {
    let team = rig.device.start_with::<Team>(leased(100))?;
    let slices = Vec::from_iter((0..=255).step_by(5).map(|len| Vec::from_iter((0..len).map(|_| fastrand::i64(0..)))));
    let tickets = Vec::from_iter(slices.iter().map(|values| team.request().least_inline(-7, values).submit()));
    for (values, ticket) in slices.iter().zip(tickets) {
        assert_eq!(ticket?.wait()?, values.iter().copied().min().unwrap_or(-7));
    }
    Ok(())
}

fn short_parents_finish_while_a_long_one_runs(rig: &Rig) -> Result<()> {
    let team = rig.device.start::<Team>()?;
    let shared = rig.cells(100)?;
    let long = team.request().toil(&shared, 50, u32::MAX).submit()?;
    // More parents than the service has records for, so some wait their turn.
    for parents in [6, 20] {
        on_threads(parents, |parent| {
            let own = rig.cells(100)?;
            let turns = 1 + 2 * parent as u32;
            assert_eq!((team.clone().toil(&own, 3, turns)?, own.to_vec()?), (turns, vec![turns; 100]));
            Ok(())
        })?;
    }
    assert!(!long.is_ready());
    assert_eq!(team.set_mood(1)?, 0);
    assert!(long.wait()? > 0);
    Ok(())
}

fn a_loop_that_reads_the_state_lets_handlers_and_other_flows_run(rig: &Rig) -> Result<()> {
    // With no child, and with one that would take minutes.
    for blocks in [0, 16_000_000] {
        let team = rig.device.start_with::<Team>(leased(500).workers(2))?;
        let (cells, seen) = (rig.cells(100)?, rig.cells(1)?);
        let waiting = team.request().await_mood(&cells, blocks, &seen).submit()?;
        let cancelled = team.request().await_mood(&cells, 0, &seen).submit()?;
        assert_eq!(team.toil(&rig.cells(100)?, 3, 2)?, 2);
        cancelled.cancel();
        assert_says(cancelled.wait(), &["cancelled"]);
        assert_eq!((waiting.is_ready(), seen.to_vec()?), (false, vec![0]));
        team.set_mood(7)?;
        eventually("the flow has seen the change", || seen.to_vec().is_ok_and(|seen| seen == [7]))?;
    }
    Ok(())
}

fn a_request_that_finds_every_flow_taken_names_the_setting(rig: &Rig) -> Result<()> {
    let team = rig.device.start::<Team>()?;
    let cells = rig.cells(1)?;
    let waiting = [(); 12].map(|()| team.request().await_mood(&cells, 0, &cells).submit());
    team.set_timeout(Duration::from_millis(20));
    assert_says(team.note(0, 1), &["all 12 places for flows and keyed requests are taken (`flows = 12`)"]);
    team.set_timeout(Duration::from_secs(10));
    team.set_mood(1)?;
    waiting.into_iter().try_for_each(|flow| flow?.wait())?;
    assert_eq!(team.note(0, 1)?, [1, 0]);
    Ok(())
}

fn a_long_flow_or_child_holds_up_no_blocking_operation(rig: &Rig) -> Result<()> {
    // An endless flow of short children, and one child that would take minutes.
    for blocks in [2, 16_000_000] {
        let team = rig.device.start_with::<Team>(Options::new().workers(2))?;
        let cells = rig.cells(100)?;
        let long = team.request().toil(&cells, blocks, u32::MAX).submit()?;
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(if rig.device.is_simulator() { 100 } else { 1000 }) {
            if !rig.device.is_simulator() {
                let driver = Driver::open()?;
                ["free", "module-load"].into_iter().try_for_each(|hazard| driver.prepare(hazard)?())?;
            }
            let counter = rig.device.start::<Counter>()?;
            assert_eq!(counter.next()?, [1, 1, 1]);
            counter.stop()?;
        }
        assert!(!long.is_ready() && cells.to_vec()?[0] > 0);
        team.stop()?;
        assert_says(long.wait(), &["has been stopped"]);
    }
    Ok(())
}

fn keyed_requests_reach_their_shard_in_order(rig: &Rig) -> Result<()> {
    let team = rig.device.start_with::<Team>(leased(200))?;
    let mut rng = fastrand::Rng::with_seed(3);
    let workers = team.stats().workers as u64;
    let mut histories = [0u64; 7];
    let mut tickets = Vec::new();
    for _ in 0..rig.rounds(1000, 400_000) {
        let index = rng.usize(..7);
        let value = rng.u64(..);
        histories[index] = histories[index].wrapping_mul(31).wrapping_add(value);
        let key = index as u64 / 2 * workers + index as u64 % 2;
        tickets.push((team.request().note(key, value).submit()?, [histories[index], key % workers]));
    }
    Ok(tickets.into_iter().try_for_each(|(ticket, expected)| ticket.wait().map(|reply| assert_eq!(reply, expected)))?)
}

fn a_full_board_loses_no_child_and_keeps_keys_in_order(rig: &Rig) -> Result<()> {
    let team = rig.device.start_with::<Team>(leased(300).workers(3))?;
    let counts = rig.cells(1)?;
    // Its child keeps one entry through many laps.
    let long = team.request().toil(&rig.cells(1)?, 16_000_000, 1).submit()?;
    let crowds = [(); 6].map(|()| team.request().crowd(&counts, 20).submit());
    let notes = team.map().note((1..=200).map(|value| (0, value)))?;
    let histories = (1..=200).scan(0u64, |history, value| {
        *history = history.wrapping_mul(31).wrapping_add(value);
        Some([*history, 0])
    });
    assert!(histories.eq(notes));
    crowds.into_iter().try_for_each(|crowd| crowd?.wait())?;
    assert!(counts.to_vec()? == [6 * 20 * 4] && !long.is_ready());
    Ok(())
}

fn a_new_child_gets_its_turn_though_a_lease_ends_after_each_logical_block(rig: &Rig) -> Result<()> {
    let team = rig.device.start_with::<Team>(leased(0).workers(3))?;
    let cells = rig.cells(1)?;
    let long = team.request().toil(&cells, 16_000_000, 1).submit()?;
    for key in 0..9 {
        assert_eq!(team.note(key, 5)?, [5, key % 3]);
    }
    assert!(!long.is_ready());
    Ok(())
}

fn a_flows_writes_to_host_memory_come_before_its_reply(rig: &Rig) -> Result<()> {
    let team = rig.device.start::<Team>()?;
    let cells = rig.device.mapped::<u32>(5000)?.into_cells()?;
    for turns in (1..=2).cycle().take(rig.rounds(10, 20_000) as usize) {
        assert_eq!((team.pairs(&cells, turns, 0)?, cells.to_vec()?), (0, vec![turns; 5000]));
    }
    Ok(())
}

fn a_breadth_first_search_matches_the_cpu(rig: &Rig) -> Result<()> {
    let nodes = 20_000;
    let mut rng = fastrand::Rng::with_seed(4);
    let mut edges =
        Vec::from_iter((0..2 * nodes).map(|i| [if i < 3 { 0 } else { rng.u32(..nodes) }, rng.u32(..nodes)]));
    let levels = rig.cells(nodes as usize)?;
    let reached = rig.device.start_with::<Team>(leased(100))?.search(&rig.device.upload(&edges)?, &levels)?;

    edges.sort_unstable();
    let mut expected = vec![UNSEEN; nodes as usize];
    let mut queue = VecDeque::from([(0, 0)]);
    while let Some((node, level)) = queue.pop_front() {
        if expected[node as usize] == UNSEEN {
            expected[node as usize] = level;
            let out = edges[edges.partition_point(|edge| edge[0] < node)..].iter().take_while(|edge| edge[0] == node);
            queue.extend(out.map(|edge| (edge[1], level + 1)));
        }
    }
    assert_eq!(levels.to_vec()?, expected);
    assert!(reached > nodes / 2 && reached as usize == expected.iter().filter(|&&level| level != UNSEEN).count());
    Ok(())
}

fn a_callback_may_use_the_device_and_its_error_or_panic_comes_back(rig: &Rig) -> Result<()> {
    let team = rig.device.start_with::<Team>(leased(200))?;
    let count_up = |values: [u32; 9]| Ok(std::array::from_fn(|i| values[i] + 1 + i as u32));
    on_threads(3, |_| {
        assert_eq!(team.clone().relay(1000, count_up)?, std::array::from_fn(|i| 1000 * (1 + i as u32)));
        Ok(())
    })?;
    let through_the_device = |values: [u32; 9]| {
        let copy = rig.device.upload(&values).and_then(|buffer| buffer.to_vec()).map_err(|_| 1u32)?;
        Ok([copy[8] + 1 + team.set_mood(0).map_err(|_| 2u32)?; 9])
    };
    assert_eq!(team.relay(10, through_the_device)?, [10; 9]);
    assert_eq!(team.relay(5, |_| Err(77))?, [77; 9]);
    assert_eq!(team.relay(5, |_| std::panic::resume_unwind(Box::new(())))?, [u32::MAX; 9]);
    Ok(())
}

fn a_flow_whose_caller_has_gone_is_told_so(rig: &Rig) -> Result<()> {
    let team = rig.device.start::<Team>()?;
    team.pause()?;
    team.set_timeout(Duration::from_millis(20));
    assert_says(team.relay(u32::MAX, Ok), &["`Team::relay`", "20ms"]);
    team.set_timeout(Duration::from_secs(10));
    team.resume()?;
    // This waits for the flow to end.
    Ok(team.upgrade(&Module::of::<Team>())?)
}

fn a_panic_in_a_flow_or_child_names_the_flow(rig: &Rig) -> Result<()> {
    let first = rig.device.start_with::<Team>(exclusive())?;
    let values = rig.device.zeroed(5)?;
    assert_says(first.reductions(&values, 200), &["`Team::reductions` panicked", "team.rs", "index out of bounds"]);
    eventually("its blocks have left", || !first.stats().resident)?;
    let second = rig.device.start::<Team>()?;
    assert_says(second.hoard(), &["`Team::hoard` panicked", "eight children"]);
    eventually("its blocks have left", || !second.stats().resident)?;
    let third = rig.device.start_with::<Team>(Options::new().workers(3))?;
    assert_says(third.note(3001, 0), &["`Team::note` panicked in worker 1, which is block 2", "index out of bounds"]);
    eventually("its blocks have left", || !third.stats().resident)
}

fn an_upgrade_waits_for_running_flows(rig: &Rig) -> Result<()> {
    let team = rig.device.start::<Team>()?;
    let cells = rig.cells(10)?;
    let long = team.request().toil(&cells, 2, u32::MAX).submit()?;
    let history = team.note(0, 5)?[0];
    team.set_timeout(Duration::from_millis(100));
    assert_says(team.upgrade(&Module::of::<Team>()), &["draining the flows of service `Team`"]);
    team.set_timeout(Duration::from_secs(10));
    team.set_mood(1)?;
    team.upgrade(&Module::of::<Team>())?;
    assert!(long.is_ready());
    assert_eq!(team.note(0, 1)?[0], 31 * history + 1);
    Ok(())
}

fn a_start_gets_the_blocks_of_a_service_that_was_just_dropped(rig: &Rig) -> Result<()> {
    let all = rig.device.spare_workers();
    for _ in 0..20 {
        drop(rig.device.start_with::<Team>(Options::new().workers(all))?);
        drop(rig.device.start::<Counter>()?);
        assert_eq!(rig.device.spare_workers(), all);
    }
    Ok(())
}

fn workers_that_do_not_fit_are_refused_with_the_numbers(rig: &Rig) -> Result<()> {
    assert_says(
        rig.device.start_with::<Team>(Options::new().workers(100_000)),
        &["`Team` needs a block and 100000 workers", "blocks free"],
    );
    let _all = rig.device.start::<Team>()?;
    assert_says(rig.device.start::<Counter>(), &["`Counter` needs a block", "has 0 of its"]);
    Ok(())
}

fn grids_run_beside_workers_and_a_burst_meets_back_pressure(rig: &Rig) -> Result<()> {
    assert_says(rig.device.start_with::<Grids>(exclusive()), &["need leases"]);
    let grids = rig.device.start::<Grids>()?;
    let cells = rig.cells(600)?;
    assert_eq!(grids.burst(&cells, 3000, 600)?, [600 * 96, 600 * 64]);
    let counts = cells.to_vec()?;
    assert_eq!((counts[0], &counts[1..]), (3002, &[2; 599][..]));
    Ok(())
}
