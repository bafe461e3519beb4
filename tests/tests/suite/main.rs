//! One suite for the simulator and the GPU. Without a GPU its half is reported as ignored.
//!
//! `DWELL_SOAK=1` runs the tests whose names start with `soak_` at full length, and
//! `DWELL_DEVICE=strict:SEED` or `sim:GPU` runs the simulator's half on that one.

mod attachers;
mod buffers;
mod calls;
mod collectives;
mod deadlines;
mod deaths;
mod divergence;
mod events;
mod faults;
mod flows;
mod foreign;
mod generating;
mod generics;
mod leases;
mod lifecycle;
mod mixed;
mod modules;
mod numbers;
mod pipelines;
mod plain_llama;
mod processes;
mod raw;
mod rig;
mod searching;
mod sequences;
mod snapshots;
mod stacks;
mod stalls;
mod stored;
mod streams;
mod strict;
mod teams;
mod tiles;
mod views;
mod watching;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Context;
use dwell::Device;
use libtest_mimic::{Arguments, Failed, Trial};

use crate::rig::{Rig, Test};

fn main() -> anyhow::Result<()> {
    if let Ok(role) = std::env::var(processes::ROLE) {
        let roles = [
            processes::ROLES,
            faults::ROLES,
            stacks::ROLES,
            stalls::ROLES,
            attachers::ROLES,
            deaths::ROLES,
            snapshots::ROLES,
        ]
        .concat();
        let (_, play) = roles.iter().find(|(name, _)| *name == role).context("there is no such role")?;
        return play();
    }
    let gpu = Some(Device::best()?).filter(|device| !device.is_simulator());
    let both = [
        calls::TESTS,
        pipelines::TESTS,
        events::TESTS,
        raw::TESTS,
        buffers::TESTS,
        collectives::TESTS,
        views::TESTS,
        tiles::TESTS,
        numbers::TESTS,
        faults::TESTS,
        leases::TESTS,
        modules::TESTS,
        lifecycle::TESTS,
        searching::TESTS,
        generating::TESTS,
        flows::TESTS,
        teams::TESTS,
        streams::TESTS,
        generics::TESTS,
        deadlines::TESTS,
        watching::TESTS,
        sequences::TESTS,
        stacks::TESTS,
        stalls::TESTS,
        divergence::TESTS,
        processes::TESTS,
        snapshots::TESTS,
        attachers::TESTS,
        deaths::TESTS,
    ];
    let both = both.concat();
    let on_simulator = [
        &both,
        calls::SIMULATOR_TESTS,
        strict::SIMULATOR_TESTS,
        stored::SIMULATOR_TESTS,
        stacks::SIMULATOR_TESTS,
        teams::SIMULATOR_TESTS,
        generating::SIMULATOR_TESTS,
    ]
    .concat();
    let on_simulator = on_simulator.iter().map(|test| trial("sim", test, None));
    let on_gpu = [
        &both,
        foreign::GPU_TESTS,
        faults::GPU_TESTS,
        mixed::GPU_TESTS,
        teams::GPU_TESTS,
        tiles::GPU_TESTS,
        stacks::GPU_TESTS,
        stalls::GPU_TESTS,
        processes::GPU_TESTS,
        stored::GPU_TESTS,
    ]
    .concat();
    let on_gpu = on_gpu.iter().map(|test| trial("gpu", test, gpu.clone()).with_ignored_flag(gpu.is_none()));

    // SAFETY: the call has no requirements.
    let is_superuser = unsafe { libc::geteuid() } == 0;
    let as_superuser =
        attachers::SUPERUSER_TESTS.iter().map(|test| trial("sim", test, None).with_ignored_flag(!is_superuser));

    // Tests measure the whole process, and each keeps cores busy.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, on_simulator.chain(as_superuser).chain(on_gpu).collect()).exit()
}

fn trial(place: &'static str, &(name, test): &Test, gpu: Option<Device>) -> Trial {
    let soak = std::env::var_os("DWELL_SOAK").is_some();
    let deadline = Duration::from_secs(if soak { 280 } else { 90 });
    let simulator = std::env::var("DWELL_DEVICE").ok().filter(|name| !name.starts_with("cuda")).unwrap_or("sim".into());
    Trial::test(format!("{place}::{name}"), move || {
        let device = if place == "sim" { simulator.parse()? } else { gpu.ok_or("there is no GPU")? };
        let (sender, outcome) = mpsc::channel();
        std::thread::spawn(move || sender.send(test(&Rig { device, soak })));
        match outcome.recv_timeout(deadline) {
            Ok(outcome) => outcome.map_err(|error| Failed::from(format!("{error:#}"))),
            Err(RecvTimeoutError::Timeout) => Err(format!("it did not finish within {deadline:?}").into()),
            Err(RecvTimeoutError::Disconnected) => Err("it panicked".into()),
        }
    })
}
