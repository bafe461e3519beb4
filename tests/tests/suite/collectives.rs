//! Collectives agree with plain loops.

use std::array::from_fn;

use anyhow::Result;
use dwell_tests::services::collectives::{IDENTITY, Lanes32, Lanes96, Lanes1024, compose};

use crate::rig::{Rig, Test};

pub const TESTS: &[Test] = crate::tests![
    reductions_match_a_loop,
    a_scan_matches_a_loop,
    lanes_exchange_values_across_the_block,
    lanes_exchange_values_within_warps,
    atomics_lose_no_update,
    append_keeps_what_fits_and_counts_the_rest,
    packed_bytes_match_a_loop,
];

const LENGTHS: [usize; 6] = [0, 1, 31, 97, 1024, 3001];

/// Runs the body with a service of each size.
macro_rules! each_block {
    ($rig:ident, |$service:ident, $lanes:pat_param| $body:block) => {{
        each_block!(Lanes32, 32, $rig, $service, $lanes, $body);
        each_block!(Lanes96, 96, $rig, $service, $lanes, $body);
        each_block!(Lanes1024, 1024, $rig, $service, $lanes, $body);
        Ok(())
    }};
    ($ty:ty, $count:literal, $rig:ident, $service:ident, $lanes:pat, $body:block) => {{
        let $service = $rig.device.start::<$ty>()?;
        let $lanes = $count as usize;
        $body
    }};
}

fn values(len: usize) -> Vec<i32> {
    let mut rng = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| rng.i32(..)).collect()
}

/// Odd factors, so that no map forgets what came before it.
fn maps(len: usize) -> Vec<[u32; 2]> {
    values(2 * len).chunks(2).map(|pair| [pair[0] as u32 | 1, pair[1] as u32]).collect()
}

fn composed(maps: &[[u32; 2]]) -> [u32; 2] {
    maps.iter().copied().fold(IDENTITY, compose)
}

fn reductions_match_a_loop(rig: &Rig) -> Result<()> {
    each_block!(rig, |service, _| {
        for values in LENGTHS.map(values) {
            let narrow = || values.iter().copied();
            let wide = || narrow().zip(0..).map(|(value, i)| i64::from(value) << 16 | i);
            let expected = [
                narrow().fold(0, i32::wrapping_add).into(),
                narrow().min().unwrap_or(i32::MAX).into(),
                narrow().max().unwrap_or(i32::MIN).into(),
                wide().sum(),
                wide().min().unwrap_or(i64::MAX),
                wide().max().unwrap_or(i64::MIN),
                narrow().map(i64::from).sum(),
                narrow().min().map_or(i64::MAX, i64::from),
                narrow().fold(0, |bits, value| bits ^ value as u8).into(),
            ];
            assert_eq!(service.folds(&rig.device.upload(&values)?)?, expected);
        }
    })
}

fn a_scan_matches_a_loop(rig: &Rig) -> Result<()> {
    each_block!(rig, |service, _| {
        for maps in LENGTHS.map(maps) {
            let mut buffer = rig.device.upload(&maps)?;
            assert_eq!(service.scan(&mut buffer)?, composed(&maps));
            assert_eq!(buffer.to_vec()?, (0..maps.len()).map(|i| composed(&maps[..i])).collect::<Vec<_>>());
        }
    })
}

fn lanes_exchange_values_across_the_block(rig: &Rig) -> Result<()> {
    each_block!(rig, |service, lanes| {
        let maps = maps(lanes);
        let mut buffer = rig.device.upload(&maps)?;
        assert_eq!(service.exchange(&mut buffer)?, [composed(&maps), maps[lanes - 1]]);
        assert_eq!(buffer.to_vec()?, (0..lanes).map(|i| maps[(7 * i + 3) % lanes]).collect::<Vec<_>>());
    })
}

fn lanes_exchange_values_within_warps(rig: &Rig) -> Result<()> {
    each_block!(rig, |service, lanes| {
        let maps = maps(lanes);
        let mut out = rig.device.zeroed(lanes)?;
        service.warps(&rig.device.upload(&maps)?, &mut out)?;
        for (lane, got) in out.to_vec()?.into_iter().enumerate() {
            let warp = &maps[lane / 32 * 32..][..32];
            let i = lane % 32;
            let firsts = || warp.iter().map(|map| map[0]);
            let folds = [firsts().fold(0, u32::wrapping_add), firsts().fold(0, u32::max)];
            assert_eq!(got, [composed(&warp[..i]), composed(warp), warp[5], warp[31 - i], folds], "lane {lane}");
        }
    })
}

fn atomics_lose_no_update(rig: &Rig) -> Result<()> {
    each_block!(rig, |service, _| {
        for values in [values(3), values(5000)] {
            let fold = |start, step: fn(i32, i32) -> i32| values.iter().copied().fold(start, step);
            let expected = [
                fold(0, i32::wrapping_add),
                fold(0, i32::min),
                fold(0, i32::max),
                fold(-1, |bits, value| bits & (value | 0x5555)),
                fold(0, |bits, value| bits | value & 0x3333),
                fold(0, |bits, value| bits ^ value),
                9,
                3,
                1,
                values.len() as i32,
            ];
            let mut totals = rig.device.zeroed(9)?;
            let mut double = rig.device.zeroed(1)?;
            assert_eq!(service.atomics(&rig.device.upload(&values)?, &mut totals, &mut double)?, expected);
            assert_eq!(totals.to_vec()?, expected[..9]);
            assert_eq!(double.to_vec()?, [values.iter().copied().map(f64::from).sum::<f64>()]);
        }
    })
}

fn append_keeps_what_fits_and_counts_the_rest(rig: &Rig) -> Result<()> {
    each_block!(rig, |service, _| {
        let values = values(3001);
        let mut evens: Vec<_> = values.iter().copied().filter(|value| value % 2 == 0).collect();
        let mut out = rig.device.zeroed(evens.len())?;
        let [few @ .., all_count, few_count] = service.evens(&rig.device.upload(&values)?, &mut out)?;
        assert_eq!([all_count, few_count], [evens.len() as i32; 2]);
        assert!(few.iter().enumerate().all(|(i, value)| evens.contains(value) && !few[..i].contains(value)));
        let mut all = out.to_vec()?;
        all.sort_unstable();
        evens.sort_unstable();
        assert_eq!(all, evens);
    })
}

fn packed_bytes_match_a_loop(rig: &Rig) -> Result<()> {
    each_block!(rig, |service, _| {
        for [a, b] in
            [[[255u8; 16], [0; 16]], [[255; 16]; 2], [from_fn(|i| 17 * i as u8), from_fn(|i| 200 - 9 * i as u8)]]
        {
            let sum = |term: fn(u32, u32) -> u32| (0..16).map(|i| term(a[i].into(), b[i].into())).sum::<u32>();
            let expected =
                from_fn(|i| if i < 19 { sum(|a, b| a * b) + i as u32 } else { sum(|a, b| a.abs_diff(b).pow(2)) });
            assert_eq!(service.packed(a.into(), b.into())?, expected);
        }
    })
}
