//! Saving a service's state, and going on from it.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use dwell::{Client, Device, Error, Options};
use dwell_tests::services::counter::{Counter, SignedCounter};
use dwell_tests::services::crew::Crew;
use dwell_tests::services::described::Depot;
use dwell_tests::services::limiter::{Limiter, SwappedLimiter};
use dwell_tests::services::stored::Clerk;
use dwell_tests::services::unruly::Unruly;
use dwell_tests::services::vault::{NextVault, SPARE, Vault};
use tempfile::TempDir;

use crate::processes::{Role, Victim, copy_with_path, given_path};
use crate::rig::{Rig, Test, assert_says, eventually, exclusive, leased, on_threads};

pub const TESTS: &[Test] = crate::tests![
    a_snapshot_taken_under_load_gives_the_same_next_answers_here_and_on_the_simulator,
    the_stored_snapshot_of_format_1_gives_its_answers,
    restored_buffers_come_back_as_they_were_given,
    a_snapshot_outlasts_a_change_of_methods_and_flows,
    swapped_fields_of_a_described_struct_are_refused_by_a_restore_and_an_upgrade,
    teams_and_stages_go_on_from_a_snapshot,
    a_service_is_saved_while_it_is_paused_or_parked_and_restarts_after_a_panic,
    every_truncation_and_every_damaged_byte_is_named,
    a_snapshot_that_does_not_suit_says_why_and_leaves_the_service_running,
    a_snapshot_that_fails_leaves_the_service_and_the_earlier_file,
    a_killed_writer_leaves_a_whole_snapshot,
];

pub const ROLES: &[Role] = crate::tests![save_for_ever];

const WORKERS: usize = 2;

fn with_room(options: Options) -> Options {
    options.spare_on_chip(SPARE).workers(WORKERS)
}

/// A vault whose buffers have `len` elements.
fn filled(device: &Device, options: Options, len: u32) -> Result<Client<Vault>> {
    let vault = device.start_with::<Vault>(with_room(options))?;
    vault.keep(device.upload(&Vec::from_iter(0..len))?)?;
    vault.publish(device.upload(&Vec::from_iter((0..len).map(|i| (i * i) as u16)))?)?;
    Ok(vault)
}

/// Takes a step on the supervisor, for block 0, or on a worker.
fn step(vault: &Client<Vault>, block: u64) -> Result<[u64; 2]> {
    Ok(if block == 0 { vault.step() } else { vault.visit(block - 1) }?)
}

/// Ten steps of each block.
fn next_answers(vault: &Client<Vault>) -> Result<Vec<[u64; 2]>> {
    (0..30).map(|i| step(vault, i % 3)).collect()
}

fn restored(device: &Device, file: &Path) -> Result<Client<Vault>> {
    Ok(device.start_with::<Vault>(Options::new().restore(file))?)
}

fn a_snapshot_taken_under_load_gives_the_same_next_answers_here_and_on_the_simulator(rig: &Rig) -> Result<()> {
    let folder = TempDir::new()?;
    let file = folder.path().join("vault");
    for options in [leased(200), exclusive()] {
        let vault = filled(&rig.device, options, 100)?;
        let is_saved = AtomicBool::new(false);
        on_threads(4, |thread| {
            if thread == 3 {
                let saved = eventually("it is under load", || vault.stats().requests > 60);
                let saved = saved.and_then(|()| (0..3).try_for_each(|_| Ok(vault.snapshot(&file)?)));
                is_saved.store(true, Relaxed);
                return saved;
            }
            let own = vault.clone();
            for count in (1..).take_while(|_| !is_saved.load(Relaxed)) {
                ensure!(step(&own, thread)?[0] == count, "step {count} was lost or repeated");
            }
            Ok(())
        })?;
        vault.stop()?;

        let answers = next_answers(&restored(&rig.device, &file)?)?;
        assert_eq!(next_answers(&restored(&Device::simulator()?, &file)?)?, answers);
        // A service that was never saved gives them too, after as many steps.
        let unsaved = filled(&rig.device, Options::new(), 100)?;
        for (block, [count, _]) in (0..3).zip(&answers) {
            (1..*count).try_for_each(|_| step(&unsaved, block).map(drop))?;
        }
        assert_eq!(next_answers(&unsaved)?, answers);
    }
    Ok(())
}

/// The file was taken after `next_answers` of a vault with buffers of 20 elements. It must never be written again.
fn the_stored_snapshot_of_format_1_gives_its_answers(rig: &Rig) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, include_bytes!("vault-1.snapshot"))?;
    let unsaved = filled(&rig.device, Options::new(), 20)?;
    next_answers(&unsaved)?;
    let answers = next_answers(&unsaved)?;
    drop(unsaved);
    assert_eq!(next_answers(&restored(&rig.device, file.path())?)?, answers);
    Ok(())
}

fn restored_buffers_come_back_as_they_were_given(rig: &Rig) -> Result<()> {
    let folder = TempDir::new()?;
    let file = folder.path().join("vault");
    let device = &rig.device;
    let mut vault = device.start_with::<Vault>(with_room(Options::new()))?;
    // The last is copied in several chunks. Each is the tail of an allocation.
    for len in [0, 1, 3_000_001] {
        let mut words = device.mapped::<u32>(len + 1)?.split_off(1)?;
        words.write(&Vec::from_iter(0..len as u32))?;
        let halves = Vec::from_iter((0..len + 1).map(|i| i as u16));
        vault.keep(words)?;
        vault.publish(device.upload(&halves)?.split_off(1)?)?;
        vault.snapshot(&file)?;
        vault = vault.restart_from(&file)?;
        assert!(vault.keep(device.zeroed(0)?)?.as_slice()?.iter().copied().eq(0..len as u32), "it is still mapped");
        assert_eq!(vault.publish(device.zeroed(0)?)?.to_vec()?, halves[1..]);
    }
    vault.snapshot(&file)?;
    assert!(file.metadata()?.len() < 4096, "buffers that were given back are no part of it");
    Ok(())
}

fn a_snapshot_outlasts_a_change_of_methods_and_flows(rig: &Rig) -> Result<()> {
    let folder = TempDir::new()?;
    let file = folder.path().join("vault");
    let unsaved = filled(&Device::simulator()?, Options::new(), 1)?;
    // With no kept buffer, a vault's extra is 0.
    unsaved.keep(unsaved.device().zeroed(0)?)?;
    next_answers(&unsaved)?;
    unsaved.snapshot(&file)?;
    for _ in 0..3 {
        let next = rig.device.start_with::<NextVault>(Options::new().restore(&file))?;
        for _ in 0..7 {
            assert_eq!(next.step(&[0; 200])?, unsaved.step()?);
        }
        next.snapshot(&file)?;
        drop(next);
        let vault = restored(&rig.device, &file)?;
        assert_eq!([vault.step()?, vault.visit(1)?], [unsaved.step()?, unsaved.visit(1)?]);
        vault.snapshot(&file)?;
    }
    Ok(())
}

fn swapped_fields_of_a_described_struct_are_refused_by_a_restore_and_an_upgrade(rig: &Rig) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let limiter = rig.device.start::<Limiter>()?;
    limiter.snapshot(&file)?;
    let cause = ["`limits: OnChip<Limits,2>` differs", "order of what it holds"];
    assert_says(rig.device.start_with::<SwappedLimiter>(Options::new().restore(file.path())), &cause);
    assert_says(limiter.upgrade(&dwell::Module::of::<SwappedLimiter>()), &cause);
    assert_eq!(limiter.restart_from(&file)?.rate()?, 10);
    Ok(())
}

fn teams_and_stages_go_on_from_a_snapshot(rig: &Rig) -> Result<()> {
    let folder = TempDir::new()?;
    let file = folder.path().join("crew");
    let crew = rig.device.start_with::<Crew>(Options::new().workers(WORKERS))?;
    crew.load(rig.device.upload(&Vec::from_iter(0..5000u16))?)?;
    let digest = crew.digest(3, 250, 20)?;
    crew.snapshot(&file)?;
    assert_eq!(crew.restart_from(&file)?.digest(3, 250, 20)?, digest);
    assert_eq!(Device::simulator()?.start_with::<Crew>(Options::new().restore(&file))?.digest(3, 250, 20)?, digest);
    Ok(())
}

fn a_service_is_saved_while_it_is_paused_or_parked_and_restarts_after_a_panic(rig: &Rig) -> Result<()> {
    let folder = TempDir::new()?;
    let file = folder.path().join("unruly");
    let options = Options::new().spare_on_chip(4096).park_after(Some(Duration::from_millis(2)));
    let unruly = rig.device.start_with::<Unruly>(options)?;
    unruly.take(1000)?;
    eventually("it has parked", || !unruly.stats().resident)?;
    unruly.snapshot(&file)?;
    unruly.pause()?;
    let waiting = unruly.request().take(2000).submit()?;
    unruly.snapshot(&file)?;
    assert!(!waiting.is_ready(), "it is still paused");
    unruly.resume()?;

    assert!(matches!(unruly.get(128), Err(Error::Panicked(_))));
    assert!(matches!(unruly.snapshot(&file), Err(Error::Panicked(_))));
    let unruly = unruly.restart_from(&file)?;
    assert_eq!(unruly.taken()?, 1000);
    assert_eq!(unruly.restart()?.taken()?, 0);
    Ok(())
}

fn every_truncation_and_every_damaged_byte_is_named(rig: &Rig) -> Result<()> {
    let folder = TempDir::new()?;
    let file = folder.path().join("counter");
    let counter = rig.device.start::<Counter>()?;
    counter.snapshot(&file)?;
    let whole = std::fs::read(&file)?;
    let restart_from = |bytes: &[u8]| std::fs::write(&file, bytes).map(|()| counter.restart_from(&file));
    for place in 0..whole.len() {
        assert_says(restart_from(&whole[..place])?, &["cannot restore snapshot", "counter: it is truncated"]);
        let mut damaged = whole.clone();
        damaged[place] ^= 0x10;
        let cause = match place {
            ..8 => "it is not a snapshot",
            8..12 => "this dwell reads format 1",
            _ => "it is damaged",
        };
        assert_says(restart_from(&damaged)?, &[cause]);
    }
    assert_says(restart_from(&[&whole[..], &[0]].concat())?, &["it is damaged"]);
    assert_says(counter.restart_from(folder.path().join("absent")), &["absent: No such file"]);
    assert_eq!(counter.next()?, [1, 1, 1]);
    Ok(())
}

fn a_snapshot_that_does_not_suit_says_why_and_leaves_the_service_running(rig: &Rig) -> Result<()> {
    let folder = TempDir::new()?;
    let [of_counter, of_vault] = ["counter", "vault"].map(|name| folder.path().join(name));
    rig.device.start::<Counter>()?.snapshot(&of_counter)?;
    let signed = rig.device.start_with::<SignedCounter>(Options::new().restore(&of_counter));
    assert_says(
        signed,
        &["its `Counter` has another layout than `SignedCounter`", "it has `count: u32` where that has `count: i32`"],
    );
    assert_says(rig.device.start_with::<Clerk>(Options::new().restore(&of_counter)), &["raw kernel"]);
    assert_says(rig.device.start::<Clerk>()?.snapshot(&of_counter), &["cannot save snapshot", "raw kernel"]);

    filled(&rig.device, Options::new(), 1)?.snapshot(&of_vault)?;
    assert_says(
        rig.device.start_with::<Vault>(Options::new().spare_on_chip(16).restore(&of_vault)),
        &["`spare_on_chip` of 144 bytes"],
    );
    let smaller = rig.device.start_with::<Vault>(with_room(Options::new()).workers(1))?;
    assert_says(smaller.restart_from(&of_vault), &["taken with 2 workers, and `Vault` would have 1"]);
    assert_eq!(smaller.step()?[0], 1);
    Ok(())
}

fn a_snapshot_that_fails_leaves_the_service_and_the_earlier_file(rig: &Rig) -> Result<()> {
    let folder = TempDir::new()?;
    let file = folder.path().join("depot");
    let depot = rig.device.start::<Depot>()?;
    depot.set_tariff(5.0)?;
    depot.snapshot(&file)?;
    assert_says(depot.snapshot(folder.path().join("absent/depot")), &["cannot save snapshot", "No such file"]);
    std::fs::create_dir(folder.path().join("folder"))?;
    assert_says(depot.snapshot(folder.path().join("folder")), &["cannot save snapshot", "other than a file"]);
    let link = folder.path().join("folder/link");
    std::os::unix::fs::symlink(&file, &link)?;
    depot.snapshot(&link)?;
    assert!(link.is_symlink());

    let endless = depot.request().await_free(9).submit()?;
    let impatient = depot.clone();
    impatient.set_timeout(Duration::from_millis(50));
    assert_says(
        impatient.snapshot(&file),
        &["taking a snapshot of service `Depot` did not finish", "1 of its flows had not ended"],
    );
    depot.set_tariff(0.0)?;
    assert_eq!((endless.wait()?, depot.await_free(3)?), (9, 3));
    assert_eq!(depot.restart_from(&file)?.set_tariff(1.0)?, 5.0);
    assert_eq!(std::fs::read_dir(&folder)?.count(), 2, "no temporary file is left");
    Ok(())
}

/// Most of its time goes to writing.
fn save_for_ever() -> Result<()> {
    let device = Device::best()?;
    let vault = device.start_with::<Vault>(with_room(Options::new()))?;
    vault.publish(device.upload(&vec![7; 2 << 20])?)?;
    vault.snapshot(given_path()?)?;
    println!("saved");
    loop {
        vault.snapshot(given_path()?)?;
    }
}

fn a_killed_writer_leaves_a_whole_snapshot(rig: &Rig) -> Result<()> {
    let folder = TempDir::new()?;
    let file = folder.path().join("vault");
    let mut dice = fastrand::Rng::with_seed(1);
    for _ in 0..rig.rounds(8, 60) {
        let mut writer = Victim::spawn(&mut copy_with_path(rig, "save_for_ever", &file)?)?;
        writer.await_line()?;
        // It dies while it has a file half written.
        let files = std::fs::read_dir(&folder)?.count();
        std::thread::sleep(Duration::from_micros(dice.u64(..20_000)));
        let start = std::time::Instant::now();
        while std::fs::read_dir(&folder)?.count() <= files && start.elapsed() < Duration::from_millis(200) {}
        writer.kill()?;
        drop(writer);
        let table = restored(&rig.device, &file)?.publish(rig.device.zeroed(0)?)?.to_vec()?;
        assert!(table.len() == 2 << 20 && table.iter().all(|&half| half == 7));
    }
    Ok(())
}
