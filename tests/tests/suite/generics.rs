//! Generic services.

use std::fmt::Debug;

use anyhow::Result;
use dwell::{Module, Options, Overflow};
use dwell_gpu::{Instance, Number, Service};
use dwell_tests::services::generic::{Pair, Real, Solo, Triple, Whole, Window};

use crate::rig::{Rig, Test, assert_says};

pub const TESTS: &[Test] = crate::tests![
    one_host_function_calls_every_instance,
    an_instance_has_its_own_name_and_types_in_its_manifest,
    each_instance_has_its_own_workers_and_grids,
    a_raw_kernel_can_be_generic,
];

fn one_host_function_calls_every_instance(rig: &Rig) -> Result<()> {
    fn check<T: Number + Default + Debug + PartialEq, const N: usize>(rig: &Rig, values: [T; N]) -> Result<()>
    where
        Window<T, N>: Instance,
    {
        let window = rig.device.start::<Window<T, N>>()?;
        let mut events = window.events(Overflow::Wait)?;
        assert_eq!(window.lanes()?, 16 * N as u64);
        assert_eq!(window.swap(&values)?, [T::default(); N]);
        for value in values {
            assert_eq!(events.receive()?.value, value);
        }
        assert_eq!(window.map().get(0..N as u32)?, values.map(Ok));
        assert_eq!(window.request().get(99).submit()?.wait()?, Err(N as u32));
        Ok(())
    }
    check(rig, [7, 8u32])?;
    check(rig, [0.5, 1.5, 2.5, 3.5, 4.5, 5.5f32])
}

fn an_instance_has_its_own_name_and_types_in_its_manifest(rig: &Rig) -> Result<()> {
    assert_eq!((Real::MANIFEST.name, Real::MANIFEST.entry), ("Real", "dwell_dwell_tests_Real"));
    let started = rig.device.start_with::<Whole>(Options::new().module(Module::of::<Real>()));
    assert_says(started, &["`Real`", "[u32;2]", "[f32;6]"]);
    Ok(())
}

fn each_instance_has_its_own_workers_and_grids(rig: &Rig) -> Result<()> {
    let solo = rig.device.start::<Solo>()?;
    assert_eq!(solo.repeats(&rig.device.upload(&[3])?)?, [3 * 64, 3 * 32]);
    assert_eq!([solo.replace(0, 5)?, solo.replace(1, 6)?], [0, 5]);
    solo.stop()?;

    let pair = rig.device.start::<Pair>()?;
    assert_eq!(pair.repeats(&rig.device.upload(&[0.5])?)?, [0.5 * 128.0, 0.5 * 64.0]);
    assert_eq!([pair.replace(0, 5.0)?, pair.replace(1, 6.0)?, pair.replace(2, 7.0)?], [0.0, 0.0, 5.0]);
    Ok(())
}

fn a_raw_kernel_can_be_generic(rig: &Rig) -> Result<()> {
    let beacon = rig.device.start::<Triple>()?;
    assert_eq!(beacon.wait_for(|[.., last]| Some(last.get()).filter(|&lanes| lanes > 0))?, 96);
    Ok(())
}
