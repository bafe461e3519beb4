//! The owner of a shared service, or an attacher, is killed.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dwell::{Client, Device, Error, Options};
use dwell_shared::mailbox::ServiceMailbox;
use dwell_shared::packet::PacketWord;
use dwell_shared::ring::{PacketWriter, Position, RING_WORDS, RingMemory};
use dwell_tests::services::described::{Depot, Point, Zone};
use dwell_tests::services::echo::Echo;
use tempfile::TempDir;

use crate::attachers::{Shared, share};
use crate::processes::{Role, Victim, copy_with_path, given_path, in_forked_child};
use crate::rig::{Rig, Test, assert_says, eventually, exclusive, leased};

pub const TESTS: &[Test] = crate::tests![
    a_killed_owner_fails_its_attachers_and_leaves_its_path_to_the_next,
    the_next_owner_waits_for_a_silent_socket_to_close,
    half_a_packet_of_a_killed_attacher_never_runs,
    a_killed_attachers_streams_and_callbacks_end,
    soak_killed_attachers_cost_a_steady_client_nothing,
];

pub const ROLES: &[Role] =
    crate::tests![own_beside_a_forked_child, write_half_a_packet, leave_flows_waiting, call_at_random];

/// Tells the test that this copy is ready, and waits to be killed. It returns only if the test has gone.
fn await_death() -> Result<()> {
    println!("ready");
    Ok(std::io::stdin().read_line(&mut String::new()).map(drop)?)
}

/// The child outlives its parent, and must keep none of its sockets open.
fn own_beside_a_forked_child() -> Result<()> {
    let depot = Device::best()?.start_with::<Depot>(Options::new().share(given_path()?))?;
    println!("shared");
    eventually("a process has attached", || depot.stats().requests > 0)?;
    in_forked_child(await_death)()
}

fn a_killed_owner_fails_its_attachers_and_leaves_its_path_to_the_next(rig: &Rig) -> Result<()> {
    let folder = TempDir::new()?;
    let path = folder.path().join("socket");
    let mut owner = Victim::spawn(&mut copy_with_path(rig, "own_beside_a_forked_child", &path)?)?;
    owner.await_line()?;
    let depot = dwell::attach::<Depot>(&path)?;
    // No wait below may end by a timeout.
    depot.set_timeout(Duration::MAX);
    let awaited = depot.request().await_free(1).submit()?;
    let stream = depot.tour(1.0, u32::MAX)?;
    owner.await_line()?;
    owner.kill()?;

    let died =
        |outcome: dwell::Result<()>| matches!(outcome, Err(error @ Error::OwnerDied { .. }) if !error.never_ran());
    assert!(died(futures::executor::block_on(awaited).map(drop)) && died(stream.finish().map(drop)));
    assert_says(depot.clone().set_tariff(2.0), &["the process that owned service `Depot` has died", "never ran"]);
    assert!(!depot.stats().resident);
    assert_says(dwell::attach::<Depot>(&path), &["its owner has died"]);

    let _next = rig.device.start_with::<Depot>(Options::new().share(&path))?;
    assert_eq!(dwell::attach::<Depot>(&path)?.set_tariff(2.0)?, 1.0);
    Ok(())
}

fn the_next_owner_waits_for_a_silent_socket_to_close(rig: &Rig) -> Result<()> {
    let folder = TempDir::new()?;
    let path = folder.path().join("socket");
    let share = || rig.device.start_with::<Depot>(Options::new().share(&path));
    let mut owner = Victim::spawn(&mut copy_with_path(rig, "own_beside_a_forked_child", &path)?)?;
    owner.await_line()?;
    owner.suspend()?;
    assert_says(share(), &["another service is shared there"]);

    let killer = std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(100));
        owner.kill()
    });
    let _next = share()?;
    assert_eq!(dwell::attach::<Depot>(&path)?.set_tariff(2.0)?, 1.0);
    killer.join().expect("it does not panic")
}

/// A ring whose writer dies before it has written the word at `dies_at`.
struct DyingRing<'a> {
    words: &'a [AtomicU64; RING_WORDS],
    dies_at: usize,
}

impl RingMemory for DyingRing<'_> {
    fn load(&self, slot: usize) -> PacketWord {
        RingMemory::load(self.words, slot)
    }

    fn store(&self, slot: usize, word: PacketWord) {
        if slot < self.dies_at {
            RingMemory::store(self.words, slot, word);
        }
    }

    fn fence(&self, order: Ordering) {
        self.words.fence(order);
    }
}

/// The first attacher of a service has the second pair of rings.
const FIRST_PORT: usize = 1;

fn write_half_a_packet() -> Result<()> {
    let _echo = dwell::attach::<Echo>(given_path()?)?;
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    let segment = maps.lines().find(|line| line.contains("memfd:dwell")).and_then(|line| line.split_once('-'));
    let mailbox = usize::from_str_radix(segment.context("the segment is mapped")?.0, 16)? as *const ServiceMailbox;
    // SAFETY: the segment starts with the mailbox, and stays mapped while `_echo` lives.
    let words = unsafe { &*(&raw const (*mailbox).rings[FIRST_PORT].requests).cast() };
    let longest = <Echo as dwell_gpu::Service>::MANIFEST.methods.iter().position(|method| method.name == "longest");
    let method = longest.context("it has that method")? as u16;
    PacketWriter::at(Position(0)).send(&DyingRing { words, dies_at: 300 }, method, 0, 0, &[0xee; 2048]);
    await_death()
}

/// Waits until every pair of rings but the owner's first is free, and gives a client for each.
fn all_other_clients<S: dwell_gpu::Service>(owner: &Client<S>) -> Result<Vec<Client<S>>> {
    let mut clients = Vec::new();
    eventually("all the rings have come back", || {
        clients.extend(std::iter::from_fn(|| owner.try_clone().ok()));
        clients.len() == 63
    })?;
    Ok(clients)
}

fn half_a_packet_of_a_killed_attacher_never_runs(rig: &Rig) -> Result<()> {
    for options in [leased(300), exclusive()] {
        let Shared { owner, path, folder: _folder } = share::<Echo>(&rig.device, options)?;
        let mut attacher = Victim::spawn(&mut copy_with_path(rig, "write_half_a_packet", &path)?)?;
        attacher.await_line()?;
        assert_eq!(owner.calls()?, 0);
        attacher.kill()?;
        for client in all_other_clients::<Echo>(&owner)? {
            // A short packet would leave the next lines to be taken for further ones.
            assert_eq!((client.odd([1; 5])?, client.longest(&[7; 512])?), ([1; 5], [7; 512]));
        }
        assert_eq!(owner.calls()?, 2 * 63);
    }
    Ok(())
}

fn leave_flows_waiting() -> Result<()> {
    let depot = dwell::attach::<Depot>(given_path()?)?;
    let mut stream = depot.tour(1.0, u32::MAX)?;
    stream.next().transpose()?;
    let _ = depot.survey(1, |_| await_death().map(|()| Zone(0)).or(Err(1)))?;
    Ok(())
}

fn a_killed_attachers_streams_and_callbacks_end(rig: &Rig) -> Result<()> {
    let Shared { owner, path, folder: _folder } = share::<Depot>(&rig.device, Options::new())?;
    let mut attacher = Victim::spawn(&mut copy_with_path(rig, "leave_flows_waiting", &path)?)?;
    attacher.await_line()?;
    assert!(owner.request().await_free(0).try_submit().is_err(), "the attacher has both places for flows");
    attacher.kill()?;
    let tickets = [owner.request().await_free(1).submit()?, owner.request().await_free(2).submit()?];
    owner.set_tariff(0.0)?;
    assert_eq!(tickets.map(|ticket| ticket.wait().ok()), [Some(1), Some(2)]);
    all_other_clients::<Depot>(&owner)?;
    assert_eq!(owner.stats().queued, 0);
    Ok(())
}

/// Makes one checked call of some kind. It leaves the tariff alone.
fn call_once(depot: &Client<Depot>, dice: &mut fastrand::Rng) -> Result<()> {
    let count = dice.u32(1..=256);
    let route = Vec::from_iter((0..count).map(|i| Point { x: i as f32, y: dice.f32() }));
    let ends = [route[0], route[route.len() - 1]];
    match dice.u8(..6) {
        0 => ensure!(depot.ends(&route)? == ends),
        1 => {
            let tickets = (0..8).map(|_| depot.request().ends(&route).submit()).collect::<Result<Vec<_>, _>>()?;
            ensure!(tickets.into_iter().all(|ticket| ticket.wait().is_ok_and(|reply| reply == ends)));
        }
        2 => ensure!(depot.map().accept(1..=count)?.iter().all(Result::is_ok)),
        3 => ensure!(depot.tour(1.0, count)?.finish()? == Ok(count)),
        4 => ensure!(depot.survey(3, |point: Point| Ok(Zone(point.x as u32)))? == Ok(3)),
        _ => {
            let [mut from, mut to] = [depot.device().mapped(route.len())?, depot.device().mapped(route.len())?];
            from.write(&route)?;
            depot.mirror(&from, &mut to)?;
            ensure!(to.as_slice()?.iter().zip(&route).all(|(to, from)| (to.x, to.y) == (from.y, from.x)));
        }
    }
    Ok(())
}

fn call_at_random() -> Result<()> {
    println!("ready");
    let depot = dwell::attach::<Depot>(given_path()?)?;
    let call_for_ever = |depot: Client<Depot>| {
        let mut dice = fastrand::Rng::new();
        let error = std::iter::repeat_with(|| call_once(&depot, &mut dice)).find_map(Result::err);
        eprintln!("{error:?}");
        std::process::exit(1)
    };
    let clone = depot.clone();
    std::thread::spawn(move || call_for_ever(clone));
    call_for_ever(depot)
}

/// Counts up in the tariff and makes other calls, until `is_over`. Returns its rounds.
fn call_steadily(depot: &Client<Depot>, is_over: &AtomicBool) -> Result<u32> {
    let tariff = |round: u32| (1 + round % 1000) as f32;
    let mut dice = fastrand::Rng::with_seed(1);
    let mut rounds = 0;
    while !is_over.load(Relaxed) {
        ensure!(depot.set_tariff(tariff(rounds + 1))? == tariff(rounds), "round {rounds} was lost or repeated");
        call_once(depot, &mut dice)?;
        rounds += 1;
    }
    Ok(rounds)
}

fn soak_killed_attachers_cost_a_steady_client_nothing(rig: &Rig) -> Result<()> {
    let Shared { owner, path, folder: _folder } = share::<Depot>(&rig.device, Options::new())?;
    let steady = dwell::attach::<Depot>(&path)?;
    let kills = if rig.soak { 1000 } else { 80 };
    let mut dice = fastrand::Rng::with_seed(2);
    let mut kill_some = |count| -> Result<()> {
        for _ in 0..count {
            let mut attacher = Victim::spawn(&mut copy_with_path(rig, "call_at_random", &path)?)?;
            attacher.await_line()?;
            std::thread::sleep(Duration::from_micros(dice.u64(..30_000)));
            attacher.kill()?;
        }
        Ok(())
    };
    let shared_mappings =
        || std::fs::read_to_string("/proc/self/maps").map_or(0, |maps| maps.matches("memfd:dwell").count());
    let is_over = AtomicBool::new(false);
    let (before, rounds) = std::thread::scope(|scope| {
        let caller = scope.spawn(|| call_steadily(&steady, &is_over));
        let before = kill_some(10).and_then(|()| rig.footprint()).and_then(|before| kill_some(kills).map(|()| before));
        is_over.store(true, Relaxed);
        anyhow::Ok((before?, caller.join().expect("the steady client does not panic")?))
    })?;
    drop(steady);
    all_other_clients::<Depot>(&owner)?;
    eventually("only the owner's own mappings are shared", || shared_mappings() <= 1)?;
    let [threads, files, host_kib, device_kib] =
        std::array::from_fn(|i| rig.footprint().map_or(i64::MAX, |after| after[i] - before[i]));
    ensure!(threads <= 0 && files <= 0, "it has {threads} more threads and {files} more open files");
    ensure!(
        host_kib < 16 << 10 && device_kib < 16 << 10,
        "it has grown by {host_kib} KiB, and {device_kib} on the device"
    );
    rig.report(format!("{kills} attachers killed beside {rounds} steady rounds; the owner grew by {host_kib} KiB"));
    Ok(())
}
