//! Teams, and what they use: pipelines, shared buffers and long arguments.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use dwell::{Client, Device, Error, Module, Options};
use dwell_gpu::Service;
use dwell_shared::module::ModuleFile;
use dwell_tests::foreign::Driver;
use dwell_tests::services::counter::Counter;
use dwell_tests::services::crew::{Crew, EXCHANGES, PIECE, Survey, mistake, mix};
use dwell_tests::services::team::Team;

use crate::rig::{Rig, Test, assert_says, eventually, exclusive, leased, line_of, on_threads, under_load};

pub const TESTS: &[Test] = crate::tests![
    a_teams_reductions_are_right_and_repeat_their_bits,
    teams_of_changing_sizes_exchange_values_under_any_lease,
    signals_hand_a_value_round_the_members,
    a_team_takes_its_place_in_a_chain_of_children,
    a_long_team_yields_to_a_pause_another_team_and_a_cancellation,
    a_pipeline_brings_every_piece_whatever_its_length_and_place,
    a_pipeline_of_any_depth_lends_any_count_across_pieces,
    rows_of_any_width_are_gathered_from_their_owners,
    a_shared_buffer_is_replaced_only_while_no_flow_runs,
    an_empty_buffer_on_a_worker_says_what_to_do,
    structs_of_slices_and_long_arguments_reach_children,
    a_stuck_team_says_so_and_ends,
    soak_exchanges_are_right_beside_flows_keys_and_frees,
    soak_collapses_of_teams_leave_another_service_answering,
];
pub const SIMULATOR_TESTS: &[Test] = crate::tests![
    the_simulator_names_both_places_of_a_stuck_team,
    a_race_in_a_team_is_found_unless_it_is_ordered,
    only_a_service_with_a_pipeline_has_an_image_for_hopper,
];
pub const GPU_TESTS: &[Test] = crate::tests![teams_and_pipelines_work_from_the_older_images];

const TABLE: usize = 50_021;

fn table(len: usize) -> Vec<u16> {
    (0..len as u32).map(|i| mix(i, 5) as u16).collect()
}

/// A crew with a table, and its number of workers. It leaves room for one more service.
fn crew(device: &Device, options: Options) -> Result<(Client<Crew>, u32)> {
    let crew = device.start_with::<Crew>(options.workers(if device.is_simulator() { 2 } else { 100 }))?;
    crew.load(device.upload(&table(if device.is_simulator() { 2003 } else { TABLE }))?)?;
    let workers = crew.stats().workers as u32;
    Ok((crew, workers))
}

fn a_teams_reductions_are_right_and_repeat_their_bits(rig: &Rig) -> Result<()> {
    for options in [Options::new(), Options::new().workers(1), Options::new().workers(2)] {
        let crew = rig.device.start_with::<Crew>(options)?;
        let members = crew.stats().workers as u32;
        let survey = crew.survey(9)?;
        let exact: f64 = (0..members).map(|index| f64::from(f32::from_bits(mix(9, index) >> 2))).sum();
        assert!((f64::from(survey.ordered) / exact - 1.0).abs() < 1e-5, "{survey:?}");
        let expected = Survey {
            total: f64::from(members * members) / 2.0,
            least: 10 - i64::from(members),
            members,
            last: [1, 2, 3].map(|k| k * (members as u16 - 1)),
            any_odd: (members > 1).into(),
            all_odd: 0,
            ordered: survey.ordered,
        };
        (0..rig.rounds(3, 20_000)).try_for_each(|_| crew.survey(9).map(|again| assert_eq!(again, expected)))?;
    }
    Ok(())
}

fn teams_of_changing_sizes_exchange_values_under_any_lease(rig: &Rig) -> Result<()> {
    for options in [Options::new(), leased(0), leased(200), exclusive()] {
        let (crew, workers) = crew(&rig.device, options)?;
        let cells = rig.cells(2 * workers as usize)?;
        let rounds = rig.rounds(12, 40_000) as u32;
        // More than there are workers means all of them.
        assert!(crew.exchange(&cells, rounds, workers + 1, 2)? >= rounds / 2);
    }
    Ok(())
}

fn signals_hand_a_value_round_the_members(rig: &Rig) -> Result<()> {
    let (crew, workers) = crew(&rig.device, Options::new())?;
    for laps in [3, 0, 5] {
        let total = rig.cells(1)?;
        crew.relay(&total, laps)?;
        let turns = (0..laps).flat_map(|_| 1..=workers);
        assert_eq!(total.to_vec()?, [turns.fold(0u32, |total, own| total.wrapping_mul(3).wrapping_add(own))]);
    }
    Ok(())
}

fn a_team_takes_its_place_in_a_chain_of_children(rig: &Rig) -> Result<()> {
    let (crew, workers) = crew(&rig.device, leased(300))?;
    let cells = rig.cells(2 * workers as usize)?;
    for blocks in [1, 7, 10 * u64::from(workers)] {
        let sum = blocks * (blocks - 1) / 2;
        assert_eq!(crew.sandwich(&cells, blocks as u32)?, [sum, 1, sum]);
    }
    Ok(())
}

fn a_long_team_yields_to_a_pause_another_team_and_a_cancellation(rig: &Rig) -> Result<()> {
    for options in [Options::new(), exclusive()] {
        let (crew, workers) = crew(&rig.device, options)?;
        let cells = rig.device.mapped(2 * workers as usize)?.into_cells()?;
        let endless = crew.request().exchange(&cells, u32::MAX - 1, workers, 0).submit()?;
        eventually("the team runs", || cells.to_vec().is_ok_and(|cells| cells[workers as usize] > 1))?;
        assert_eq!(crew.survey(1)?.members, workers);
        assert_eq!(crew.weigh(1, [2; 128], 0)?, 5);
        crew.pause().and(crew.resume())?;
        let reached = cells.to_vec()?[workers as usize];
        eventually("it goes on", || cells.to_vec().is_ok_and(|cells| cells[workers as usize] > reached + 1))?;
        endless.cancel();
        assert!(matches!(endless.wait(), Err(Error::Cancelled { .. })));
        assert_eq!(crew.exchange(&cells, 1, workers, 0)?, 1);
    }
    Ok(())
}

fn check_digests(crew: &Client<Crew>, workers: u32, table: &[u16]) -> Result<()> {
    let digest = |start: usize, places: &mut dyn Iterator<Item = usize>| {
        places.fold(0u32, |digest, place| digest.wrapping_add(mix(place as u32, table[start + place].into())))
    };
    for (start, len) in [(0, PIECE), (1, PIECE), (7, 64), (table.len() - 40, 1), (table.len() - 2, 8), (table.len(), 3)]
    {
        let expected = digest(start, &mut (0..table.len() - start));
        assert_eq!(crew.digest(start as u32, len as u32, u32::MAX)?, expected, "from {start} by {len}");
    }
    // Copies are still under way when each member stops, after one piece of one element.
    let (each, longer) = (table.len() / workers as usize, table.len() % workers as usize);
    let mut firsts = (0..workers as usize).map(|member| member * each + member.min(longer));
    assert_eq!(crew.digest(0, 1, 1)?, digest(0, &mut firsts));
    assert_eq!(crew.digest(0, PIECE as u32, 0)?, 0);
    Ok(())
}

fn a_pipeline_brings_every_piece_whatever_its_length_and_place(rig: &Rig) -> Result<()> {
    let (crew, workers) = crew(&rig.device, leased(500))?;
    let table = table(rig.rounds(2003, 20_000_060) as usize);
    crew.load(rig.device.upload(&table)?)?;
    check_digests(&crew, workers, &table)?;
    assert_says(crew.digest(0, PIECE as u32 + 1, 9), &["a piece is longer than a stage", "crew.rs"]);
    Ok(())
}

fn check_takes(crew: &Client<Crew>) -> Result<()> {
    let expected = crew.digest(0, PIECE as u32, u32::MAX)?;
    for (len, count) in [(1, 2), (13, 3), (64, 4), (99, 9), (1000, 2)] {
        assert_eq!(crew.digest_by_takes(len, count, 0)?, expected, "through {count} stages of {len}");
    }
    Ok(())
}

fn a_pipeline_of_any_depth_lends_any_count_across_pieces(rig: &Rig) -> Result<()> {
    let start = || crew(&rig.device, leased(500).spare_on_chip(10_000)).map(|(crew, _)| crew);
    check_takes(&start()?)?;
    assert_says(start()?.digest_by_takes(8, 2, 1), &["no more pieces", "crew.rs"]);
    assert_says(start()?.digest_by_takes(8, 1, 0), &["two stages or more", "crew.rs"]);
    assert_says(start()?.digest_by_takes(u32::MAX, u32::MAX, 0), &["out of on-chip memory", "crew.rs"]);
    Ok(())
}

fn rows_of_any_width_are_gathered_from_their_owners(rig: &Rig) -> Result<()> {
    let (crew, _) = crew(&rig.device, Options::new().spare_on_chip(16_000))?;
    for (len, rows, width) in [(9, 0, 3), (9, 1, 7), (700, 3, 233), (5000, 4999, 1), (4100, 241, 17)] {
        assert_eq!(crew.gather_rows(len, rows, width)?, 0, "{rows} rows of {width}");
    }
    assert_says(crew.gather_rows(9, 2, 5), &["no such rows", "crew.rs"]);
    Ok(())
}

fn teams_and_pipelines_work_from_the_older_images(rig: &Rig) -> Result<()> {
    for sm in [70, 80] {
        let mut file = ModuleFile::decode(Crew::MODULE.expect("it has a build script"))?;
        file.images.retain(|image| image.sm == sm);
        let options = Options::new().spare_on_chip(10_000).module(Module::from_bytes(&file.encode())?);
        let (crew, workers) = crew(&rig.device, options)?;
        check_digests(&crew, workers, &table(TABLE))?;
        check_takes(&crew)?;
        assert!(crew.exchange(&rig.cells(2 * workers as usize)?, 2000, workers, 50)? >= 40);
    }
    Ok(())
}

fn only_a_service_with_a_pipeline_has_an_image_for_hopper(_: &Rig) -> Result<()> {
    let targets = |module: Option<&[u8]>| {
        let file = ModuleFile::decode(module.expect("it has a build script"))?;
        anyhow::Ok(Vec::from_iter(file.images.iter().map(|image| (image.sm, image.ptx.contains("cp.async.bulk")))))
    };
    assert_eq!(targets(Crew::MODULE)?, [(70, false), (80, false), (90, true)]);
    assert_eq!(targets(Team::MODULE)?, [(70, false), (80, false)]);
    Ok(())
}

fn a_shared_buffer_is_replaced_only_while_no_flow_runs(rig: &Rig) -> Result<()> {
    let (crew, _) = crew(&rig.device, Options::new())?;
    let upload = |value: u16| rig.device.upload(&[value; 3]);
    assert_eq!(crew.load(upload(1)?)?.to_vec()?[..9], table(9));
    let waiting = crew.flood(1000, 0)?;
    assert_eq!(crew.load(upload(2)?)?.to_vec()?, [2; 3]);
    waiting.finish()?;
    assert_eq!(crew.load(upload(3)?)?.to_vec()?, [1; 3]);
    assert_eq!(crew.digest(2, 1, 9)?, mix(0, 3));
    Ok(())
}

fn an_empty_buffer_on_a_worker_says_what_to_do(rig: &Rig) -> Result<()> {
    let crew = rig.device.start::<Crew>()?;
    assert_says(crew.digest(0, 1, 1), &["`SharedBuffer` is empty", "`replace`", "crew.rs"]);
    let crew = crew.restart()?;
    crew.keep(rig.device.upload(&[1, 2, 3])?)?;
    assert_says(crew.peek_kept(1), &["this block's `Kept` is empty", "`SharedBuffer`", "crew.rs"]);
    Ok(())
}

fn structs_of_slices_and_long_arguments_reach_children(rig: &Rig) -> Result<()> {
    let (crew, _) = crew(&rig.device, leased(300))?;
    let from = rig.device.upload(&Vec::from_iter(0..500))?;
    on_threads(3, |thread| {
        let crew = crew.clone();
        let to = rig.cells(500)?;
        for round in 0..rig.rounds(3, 4000) as u32 {
            let words: [u32; 128] = std::array::from_fn(|i| mix(round, i as u32 + thread as u32) >> 8);
            crew.halves(&from, &to, &words)?;
            let expected = (0..500).map(|i| i * if i < 250 { 3 } else { 2 } + words[i as usize % 127]);
            ensure!(to.to_vec()?.into_iter().eq(expected), "round {round} is wrong");
            assert_eq!(crew.weigh(round.into(), words, 127)?, u64::from(round + words[0] + words[127]));
        }
        Ok(())
    })
    .map(drop)
}

const STUCK: [u32; 5] =
    [mistake::OTHER_SUM, mistake::OTHER_KIND, mistake::RETURN, mistake::NO_SIGNAL, mistake::RETURN_AFTER_WAIT];

fn a_stuck_team_says_so_and_ends(rig: &Rig) -> Result<()> {
    for (how, options) in STUCK.into_iter().zip([Options::new(), exclusive()].into_iter().cycle()) {
        let (crew, workers) = crew(&rig.device, options)?;
        let cells = rig.cells(workers as usize)?;
        assert_eq!(crew.go_wrong(&cells, mistake::NONE, 0)?, workers);
        assert_says(crew.go_wrong(&cells, how, how % workers), &["the team is stuck", "`Crew::go_wrong`", "crew.rs"]);
        assert_eq!(crew.restart()?.survey(0)?.members, workers);
    }
    Ok(())
}

fn the_simulator_names_both_places_of_a_stuck_team(_: &Rig) -> Result<()> {
    let place = |text| format!("crew.rs:{}", line_of("crew", text));
    let other_kind = format!("crew.rs:{}", line_of("crew", "does(mistake::OTHER_KIND)") + 1);
    let returned = || "member 1 has returned".into();
    let others = [place("team.sum(block, 2)"), other_kind, returned(), place("(index + 1) % size, 1)"), returned()];
    let device = Device::strict_simulator(3)?;
    for (how, other) in STUCK.into_iter().zip(others) {
        let outcome = crew(&device, Options::new())?.0.go_wrong(&device.zeroed(2)?.into_cells()?, how, 1);
        assert_says(outcome, &[&place("team.sum(block, 1)"), &other]);
    }
    for (how, message) in [(mistake::SAME_LINE, "different collectives"), (mistake::OTHER_SOURCE, "whose value")] {
        let outcome = crew(&device, Options::new())?.0.go_wrong(&device.zeroed(2)?.into_cells()?, how, 1);
        assert_says(outcome, &[message, "crew.rs"]);
    }
    Ok(())
}

fn a_race_in_a_team_is_found_unless_it_is_ordered(_: &Rig) -> Result<()> {
    let device = Device::strict_simulator(4)?;
    let (crew, workers) = crew(&device, Options::new())?;
    let cells = device.zeroed(6)?.into_cells()?;
    assert!(crew.exchange(&cells, 4, workers, 0)? > 0);
    crew.relay(&cells, 4)?;
    assert_says(crew.go_wrong(&cells, mistake::NO_BARRIER, 0), &["conflicting accesses", "`Crew::go_wrong`"]);
    Ok(())
}

fn soak_exchanges_are_right_beside_flows_keys_and_frees(rig: &Rig) -> Result<()> {
    let crew = rig.device.start::<Crew>()?;
    let workers = crew.stats().workers as u32;
    let rounds = rig.rounds(200, 10_000_000) / EXCHANGES;
    let is_done = AtomicBool::new(false);
    let repeat = |work: &mut dyn FnMut(u64) -> Result<()>| {
        let mut count = 0;
        while count == 0 || !is_done.load(Relaxed) {
            work(count)?;
            count += 1;
        }
        anyhow::Ok(count)
    };
    let counts = on_threads(4, |role| {
        let crew = crew.clone();
        crew.set_timeout(Duration::from_secs(250));
        let cells = rig.cells(2 * workers as usize)?;
        match role {
            0 => {
                let teams = crew.exchange(&cells, rounds as u32, workers, 0);
                is_done.store(true, Relaxed);
                Ok(teams?.into())
            }
            1 => repeat(&mut |_| Ok(crew.sandwich(&cells, 9).map(|sums| assert_eq!(sums, [36, 1, 36]))?)),
            2 => repeat(&mut |key| Ok(crew.weigh(key, [1; 128], 5).map(|weight| assert_eq!(weight, key + 2))?)),
            _ => repeat(&mut |_| {
                drop(rig.device.zeroed::<u8>(1 << 20)?);
                if !rig.device.is_simulator() {
                    let driver = Driver::open()?;
                    ["free", "module-load"].into_iter().try_for_each(|hazard| driver.prepare(hazard)?())?;
                }
                std::thread::sleep(Duration::from_millis(20));
                Ok(())
            }),
        }
    })?;
    assert!(counts[0] > 0, "a value was wrong");
    rig.report(format_args!(
        "{} exchanges among {workers} members were right; teams, other flows, keyed requests and frees: {counts:?}",
        rounds * EXCHANGES
    ));
    Ok(())
}

fn soak_collapses_of_teams_leave_another_service_answering(rig: &Rig) -> Result<()> {
    let panics = [
        (mistake::PANIC_BEFORE_SUM, "before the sum"),
        (mistake::PANIC_IN_GATHER, "in the gather"),
        (mistake::PANIC_IN_PIPELINE, "in the pipeline"),
    ];
    let rounds = rig.rounds(6, 1000);
    let counter = rig.device.start::<Counter>()?;
    under_load(&counter, drop, || {
        (0..rounds as u32).zip(panics.into_iter().cycle()).try_for_each(|(round, (how, message))| {
            let (crew, workers) = crew(&rig.device, Options::new())?;
            let culprit = mix(round, 1) % workers;
            let outcome = crew.go_wrong(&rig.cells(workers as usize)?, how, culprit);
            assert_says(outcome, &[message, &format!("block {},", culprit + 1)]);
            Ok(())
        })
    })?;
    rig.report(format_args!("{rounds} panics in collectives and pipelines were each reported"));
    Ok(())
}
