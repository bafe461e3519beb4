//! Loading code and upgrading while services run.

use std::time::Duration;

use anyhow::Result;
use dwell::{Module, Options, TrySubmitError};
use dwell_gpu::{Block, Service, State};
use dwell_shared::module::{Image, ModuleFile};
use dwell_tests::foreign::PTX;
use dwell_tests::services::counter::{Counter, NextCounter, SignedCounter, WideCounter};
use dwell_tests::services::echo::Echo;
use dwell_tests::services::gated::{Lingerer, NextLingerer};
use dwell_tests::services::timed::StructPing;
use proptest::prelude::*;
use proptest::{collection::vec, sample};

use crate::rig::{Gate, Rig, Test, assert_says, eventually, exclusive, leased, property, under_load};

pub const TESTS: &[Test] = crate::tests![
    a_module_file_loads_while_another_service_answers,
    a_bad_module_is_refused_with_the_cause,
    random_bytes_never_crash_the_loader,
    soak_upgrades_under_load_keep_state_and_order,
    an_upgrade_keeps_a_queued_request_and_works_on_an_exclusive_service,
    an_upgrade_with_another_layout_is_refused_and_the_old_code_goes_on,
    a_module_whose_struct_has_its_fields_swapped_is_refused,
    a_flow_after_an_upgrade_that_timed_out_runs_wholly_on_the_new_code,
    a_service_without_gpu_code_runs_only_on_the_simulator,
];

fn hello_file() -> &'static [u8] {
    hello::Scores::MODULE.expect("hello has a build script")
}

fn a_module_file_loads_while_another_service_answers(rig: &Rig) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, hello_file())?;
    under_load(&rig.device.start::<Counter>()?, drop, || {
        for module in [Module::read(&file)?, Module::from_bytes(hello_file())?] {
            let scores = rig.device.start_with::<hello::Scores>(Options::new().module(module.clone()))?;
            assert_eq!(scores.scale(2.0)?, 1023.0 * 1024.0);
            scores.upgrade(&module)?;
            assert_eq!(scores.scale(2.0)?, 1023.0 * 2048.0);
        }
        Ok(())
    })
}

fn a_bad_module_is_refused_with_the_cause(rig: &Rig) -> Result<()> {
    let changed =
        |at: usize, byte| Module::from_bytes(&[&hello_file()[..at], &[byte], &hello_file()[at + 1..]].concat());
    assert_says(Module::from_bytes(&hello_file()[..1000]), &["truncated", "1000 bytes"]);
    assert_says(changed(8, 2), &["newer format 2", "update dwell"]);
    assert_says(changed(500, 0), &["damaged"]);
    assert_says(Module::from_bytes(b"query,rank"), &["not a dwell module"]);
    assert_says(Module::read("/no/such.dwell"), &["/no/such.dwell", "No such file"]);

    let start = |module| rig.device.start_with::<Counter>(Options::new().module(module));
    assert_says(start(Module::from_bytes(hello_file())?), &["no service `Counter`", "`Scores`"]);
    assert_says(start(Module::of::<Echo>()), &["layout differs", "`next() -> [u64;3]", "`calls() -> u64"]);
    assert_says(start(Module::from_bytes(PTX.as_bytes())?), &["no manifest"]);
    Ok(())
}

fn random_bytes_never_crash_the_loader(rig: &Rig) -> Result<()> {
    let refused = |bytes: &[u8]| {
        let start = |module| rig.device.start_with::<hello::Scores>(Options::new().module(module));
        anyhow::ensure!(Module::from_bytes(bytes).and_then(start).is_err(), "it started");
        Ok(())
    };
    let heads = sample::select(vec![&b""[..], b"DWELLMOD", b"DWELLMOD\x01\0\0\0", b"\x7fELF", b".version .target"]);
    property(2000, (heads, vec(any::<u8>(), 0..200)), |(head, rest)| refused(&[head, &rest].concat()))?;

    // Damage that has a right checksum reaches the manifest's and the PTX's readers.
    let whole = ModuleFile::decode(hello_file())?;
    let values = prop_oneof![".{0,8}", any::<u64>().prop_map(|number| (number >> (number % 64)).to_string())];
    let ptx = "(\\.b8 DWELL_LOG_SITE|\\.visible \\.entry dwell_hello_Scores\\(|[{},;\n]|[0-9]{1,3}|.){0,20}";
    property(
        rig.rounds(1000, 2000) as u32,
        (any::<sample::Index>(), values, any::<u32>(), ptx),
        |(line, value, sm, ptx)| {
            let mut file = ModuleFile { images: vec![Image { sm: sm >> (sm % 32), ptx }], ..whole.clone() };
            let mut lines: Vec<_> = file.services[0].text.lines().map(String::from).collect();
            let line = line.get_mut(&mut lines);
            *line = format!("{} {value}", line.split(' ').next().unwrap_or_default());
            file.services[0].text = lines.join("\n");
            refused(&file.encode())
        },
    )
}

fn soak_upgrades_under_load_keep_state_and_order(rig: &Rig) -> Result<()> {
    let counter = rig.device.start_with::<Counter>(leased(500))?;
    let upgrades = rig.rounds(200, 1000);
    let modules = [Module::of::<NextCounter>(), Module::of::<Counter>()];
    let versions = std::sync::Mutex::new(vec![1]);
    let seen = |version| {
        let mut versions = versions.lock().expect("nobody panics");
        if versions.last() != Some(&version) {
            versions.push(version);
        }
    };
    under_load(&counter, seen, || {
        (0..upgrades as usize).try_for_each(|done| {
            counter.upgrade(&modules[done % 2])?;
            eventually("the new code has answered", || versions.lock().expect("nobody panics").len() > done + 1)
        })
    })?;
    // Had an old version answered after a new one, there would be more changes than upgrades.
    assert_eq!(versions.into_inner()?, (0..=upgrades).map(|i| 1 + i % 2).collect::<Vec<_>>());
    rig.report(format_args!("{upgrades} upgrades kept {} calls in order", counter.next()?[0]));
    Ok(())
}

fn an_upgrade_keeps_a_queued_request_and_works_on_an_exclusive_service(rig: &Rig) -> Result<()> {
    let counter = rig.device.start_with::<Counter>(exclusive())?;
    assert_eq!(counter.next()?, [1, 1, 1]);
    counter.upgrade(&Module::of::<NextCounter>())?;
    assert_eq!(counter.next()?, [2, 2, 2]);
    counter.pause()?;
    std::thread::scope(|scope| {
        let queued = scope.spawn(|| counter.next());
        std::thread::sleep(Duration::from_millis(20));
        counter.upgrade(&Module::of::<Counter>())?;
        counter.resume()?;
        assert_eq!(queued.join().expect("it does not panic")?, [3, 3, 1]);
        Ok(())
    })
}

fn an_upgrade_with_another_layout_is_refused_and_the_old_code_goes_on(rig: &Rig) -> Result<()> {
    let counter = rig.device.start::<Counter>()?;
    under_load(
        &counter,
        |version| assert_eq!(version, 1),
        || {
            assert_says(counter.upgrade(&Module::of::<SignedCounter>()), &["state layout differs"]);
            assert_says(counter.upgrade(&Module::of::<WideCounter>()), &["64 lanes", "32"]);
            assert_says(counter.upgrade(&Module::of::<Echo>()), &["methods' layout differs"]);
            Ok(())
        },
    )
}

/// `StructPing`, as a build would have it in which two fields of one size have changed places.
mod swapped {
    use bytemuck::{Pod, Zeroable};
    use dwell_gpu::{Block, Describe, State};

    #[derive(Clone, Copy, Pod, Zeroable, Describe)]
    #[repr(C)]
    pub struct Reading {
        round: u64,
        gain: f32,
        channel: u32,
        levels: [f32; 4],
    }

    #[derive(State)]
    pub struct StructPing;

    #[dwell_gpu::service]
    impl StructPing {
        fn init(_: &mut Block) -> Self {
            Self
        }

        pub fn ping(&mut self, reading: Reading) -> Result<Reading, u32> {
            Ok(reading)
        }
    }
}

fn a_module_whose_struct_has_its_fields_swapped_is_refused(rig: &Rig) -> Result<()> {
    let swapped = Module::of::<swapped::StructPing>();
    assert_says(rig.device.start::<StructPing>()?.upgrade(&swapped), &["its `Reading` differs"]);
    assert_says(rig.device.start_with::<StructPing>(Options::new().module(swapped)), &["its `Reading` differs"]);
    Ok(())
}

fn a_flow_after_an_upgrade_that_timed_out_runs_wholly_on_the_new_code(rig: &Rig) -> Result<()> {
    let lingerer = rig.device.start_with::<Lingerer>(leased(1_000_000).park_after(None))?;
    let first_gate = Gate::new(&rig.device)?;
    let second_gate = Gate::new(&rig.device)?;
    let open = rig.device.upload(&[1, 1])?.into_cells()?;
    // This flow holds the upgrade until leases of the old code are queued, and those outlast its timeout.
    let first = lingerer.request().linger(&first_gate.cells, 7).submit()?;
    first_gate.await_arrival()?;
    let impatient = lingerer.try_clone()?;
    impatient.set_timeout(Duration::from_millis(600));
    let upgrade = std::thread::spawn(move || impatient.upgrade(&Module::of::<NextLingerer>()));
    eventually("new flows are held back", || match lingerer.request().linger(&open, 0).try_submit() {
        Ok(ticket) => ticket.wait().is_err(),
        Err(refusal) => matches!(refusal, TrySubmitError::Full(_)),
    })?;
    drop(first_gate);
    assert_eq!(first.wait()?, 2 * 7);
    assert_says(upgrade.join().expect("it does not panic"), &["upgrading service `Lingerer`", "new code takes over"]);

    let leases = lingerer.stats().leases;
    let second = lingerer.request().linger(&second_gate.cells, 7).submit()?;
    eventually("the old leases have ended", || lingerer.stats().leases >= leases + 2)?;
    drop(second_gate);
    assert_eq!(second.wait()?, 30 * 7);
    Ok(())
}

/// It is not in the library, so the build script never sees it.
#[derive(State)]
struct Stray;

#[dwell_gpu::service(lanes = 32)]
impl Stray {
    fn init(_: &mut Block) -> Self {
        Self
    }

    pub fn double(&mut self, x: u32) -> u32 {
        2 * x
    }
}

fn a_service_without_gpu_code_runs_only_on_the_simulator(rig: &Rig) -> Result<()> {
    match rig.device.start::<Stray>() {
        stray if rig.device.is_simulator() => assert_eq!(stray?.double(4)?, 8),
        stray => assert_says(stray, &["no GPU code", "`Stray`", "build.rs"]),
    }
    Ok(())
}
