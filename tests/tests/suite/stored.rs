//! Modules that the first release built, in module format 1 and wire version 1. The files must never be rebuilt.
//!
//! The simulator cannot run their PTX. So without a GPU their manifests are compared with today's, and `saved_layout.rs`
//! in dwell-gpu pins what a hand-off saves.

use anyhow::Result;
use dwell::{Client, Module, Overflow};
use dwell_gpu::Service;
use dwell_gpu::raw::{Receiver, Sender};
use dwell_shared::module::{Listing, ModuleFile};
use dwell_tests::services::stored::{Archive, BUILD, Clerk, Gridded};

use crate::rig::{Rig, Test, eventually, leased};

pub const SIMULATOR_TESTS: &[Test] = crate::tests![stored_modules_have_the_manifests_of_todays_build];

pub const GPU_TESTS: &[Test] = crate::tests![
    a_stored_handler_serves_and_upgrades_both_ways,
    stored_flows_and_workers_serve_and_upgrade_both_ways,
    stored_grids_serve_and_upgrade_both_ways,
    a_stored_raw_kernel_serves_and_upgrades_both_ways,
];

const SCORES: &[u8] = include_bytes!("scores-1.dwell");
const SERVICES: &[u8] = include_bytes!("stored-1.dwell");
const STORED_BUILD: u64 = 1;

fn stored_modules_have_the_manifests_of_todays_build(_: &Rig) -> Result<()> {
    // An entry's name has its crate's, and a module is free to have any. The first release listed no docs and no types.
    let is_description = |line: &&str| ["about ", "doc ", "type ", "field "].iter().any(|key| line.starts_with(key));
    let anonymous = |listing: &Listing| {
        Vec::from_iter(listing.text.lines().filter(|line| !is_description(line))).join("\n").replace(&listing.entry, "")
    };
    let mut stored = Vec::new();
    for file in [SCORES, SERVICES] {
        Module::from_bytes(file)?;
        stored.extend(ModuleFile::decode(file)?.services.iter().map(anonymous));
    }
    for manifest in [hello::Scores::MANIFEST, Archive::MANIFEST, Gridded::MANIFEST, Clerk::MANIFEST] {
        let today = anonymous(&Listing::of(&manifest));
        assert!(stored.contains(&today), "{today} is not among {stored:#?}");
    }
    Ok(())
}

/// Starts a service from each build in turn, and upgrades it to the other and back. After each step `check` gets the
/// service, the number of that step from 1, and the build that must answer.
fn upgrade_both_ways<S: Service>(
    rig: &Rig,
    file: &[u8],
    mut check: impl FnMut(&Client<S>, u64, u64) -> Result<()>,
) -> Result<()> {
    let stored = (Module::from_bytes(file)?, STORED_BUILD);
    let today = (Module::of::<S>(), BUILD);
    for [first, second] in [[&stored, &today], [&today, &stored]] {
        let options = leased(200).park_after(None).module(first.0.clone());
        let service = rig.device.start_with::<S>(options)?;
        check(&service, 1, first.1)?;
        for (step, (module, build)) in (2..).zip([second, first, second]) {
            service.upgrade(module)?;
            let leases = service.stats().leases;
            eventually("it has handed over", || service.stats().leases > leases + 2)?;
            check(&service, step, *build)?;
        }
        service.stop()?;
    }
    Ok(())
}

fn a_stored_handler_serves_and_upgrades_both_ways(rig: &Rig) -> Result<()> {
    upgrade_both_ways::<hello::Scores>(rig, SCORES, |scores, step, _| {
        assert_eq!(scores.scale(2.0)?, 1023.0 * (512 << step) as f32);
        Ok(())
    })
}

fn stored_flows_and_workers_serve_and_upgrade_both_ways(rig: &Rig) -> Result<()> {
    upgrade_both_ways::<Archive>(rig, SERVICES, |archive, step, build| {
        let mut events = archive.events(Overflow::Wait)?;
        assert_eq!(archive.next()?, [step, step, build]);
        assert_eq!(events.receive()?.value, step);
        let earlier = archive.exchange(rig.device.upload(&[step as u32])?)?.to_vec()?;
        assert_eq!(earlier, Vec::from_iter((step > 1).then(|| step as u32 - 1)));
        assert_eq!([archive.add(0, 3)?, archive.add(1, 5)?], [[3 * step, build], [5 * step, build]]);
        // These take many leases, so a flow is suspended at a hand-off.
        let cells = rig.cells(3000)?;
        for round in 1..=3 {
            assert_eq!(archive.bump_all(&cells, |sum| Ok(sum + 1))?, [3000 * round + 1, build]);
        }
        Ok(())
    })
}

fn stored_grids_serve_and_upgrade_both_ways(rig: &Rig) -> Result<()> {
    upgrade_both_ways::<Gridded>(rig, SERVICES, |gridded, _, build| {
        let cells = rig.cells(300)?;
        (1..=20)
            .try_for_each(|round| Ok(gridded.bump_all(&cells).map(|reply| assert_eq!(reply, [300 * round, build]))?))
    })
}

fn a_stored_raw_kernel_serves_and_upgrades_both_ways(rig: &Rig) -> Result<()> {
    let mut sender = Sender::default();
    let mut receiver = Receiver::default();
    upgrade_both_ways::<Clerk>(rig, SERVICES, |clerk, step, build| {
        if step == 1 {
            (sender, receiver) = Default::default();
        }
        clerk.wait_for(|post| sender.try_send(&post.amounts, 10).ok())?;
        assert_eq!(clerk.wait_for(|post| receiver.try_receive(&post.totals))?, [10 * step, build]);
        Ok(())
    })
}
