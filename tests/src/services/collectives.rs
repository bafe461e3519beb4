//! Every collective, in blocks of one warp, of three, and of the most.

use dwell_gpu::{Block, OnChip, Slice, SliceMut, State, U8x16};

/// Applies `x -> a[0] * x + a[1]`, then `b`. It is associative and not commutative.
pub fn compose(a: [u32; 2], b: [u32; 2]) -> [u32; 2] {
    [a[0].wrapping_mul(b[0]), a[1].wrapping_mul(b[0]).wrapping_add(b[1])]
}

pub const IDENTITY: [u32; 2] = [1, 0];

/// The same atomic updates for on-chip and device memory.
#[inline(always)]
fn tally<A: dwell_gpu::Array<Item = i32>>(block: &mut Block, values: Slice<i32>, totals: &mut A) {
    block.update(totals, |i, _| if i == 3 { -1 } else { 0 });
    block.for_each(values.len(), totals, |i, totals| {
        let value = values.get(i);
        totals.fetch_add(0, value);
        totals.fetch_min(1, value);
        totals.fetch_max(2, value);
        totals.fetch_and(3, value | 0x5555);
        totals.fetch_or(4, value & 0x3333);
        totals.fetch_xor(5, value);
        if totals.compare_exchange(6, 0, 9).is_ok() {
            totals.fetch_add(7, 1);
        }
        totals.fetch_add(7, 2 * i32::from(totals.swap(8, 1) == 0));
    });
}

macro_rules! collectives {
    ($name:ident, $lanes:literal) => {
        #[derive(State)]
        pub struct $name {
            totals: OnChip<i32, 9>,
            floats: OnChip<f32, 1>,
            few: OnChip<i32, 8>,
        }

        #[dwell_gpu::service(lanes = $lanes)]
        impl $name {
            fn init(block: &mut Block) -> Self {
                Self { totals: block.on_chip(|_| 0), floats: block.on_chip(|_| 0.0), few: block.on_chip(|_| 0) }
            }

            pub fn folds(&mut self, block: &mut Block, values: Slice<i32>) -> [i64; 9] {
                let len = values.len();
                let narrow = |i| values.get(i);
                let wide = |i| i64::from(narrow(i)) << 16 | i as i64;
                let float = |i| f64::from(narrow(i));
                [
                    block.sum(len, narrow).into(),
                    block.min(len, narrow).into(),
                    block.max(len, narrow).into(),
                    block.sum(len, wide),
                    block.min(len, wide),
                    block.max(len, wide),
                    block.sum(len, float) as i64,
                    block.min(len, float) as i64,
                    block.reduce(len, 0u8, |i| narrow(i) as u8, |a, b| a ^ b).into(),
                ]
            }

            pub fn scan(&mut self, block: &mut Block, mut maps: SliceMut<[u32; 2]>) -> [u32; 2] {
                block.scan(&mut maps, IDENTITY, compose)
            }

            /// Gives lane `i` the map of lane `7 * i + 3`, wrapping. Returns the maps composed, and the last.
            pub fn exchange(&mut self, block: &mut Block, mut maps: SliceMut<[u32; 2]>) -> [[u32; 2]; 2] {
                let own = block.each_lane((), |lane, ()| maps.get(lane.index()));
                let moved = block.shuffle(&own, |lane| (7 * lane.index() + 3) % $lanes);
                block.each_lane(&mut maps, |lane, maps| maps.set(lane.index(), moved.get(lane)));
                [block.reduce_lanes(&own, IDENTITY, compose), block.broadcast(&own, $lanes - 1)]
            }

            /// For each lane: its warp's scan, reduction, lane 5, mirror image, and sum and maximum.
            pub fn warps(&mut self, block: &mut Block, maps: Slice<[u32; 2]>, mut out: SliceMut<[[u32; 2]; 5]>) {
                block.warps(&mut out, |warp| {
                    let own = warp.each_lane(|lane, _| maps.get(lane.index()));
                    let scanned = warp.scan(&own, IDENTITY, compose);
                    let reduced = warp.reduce(&own, compose);
                    let index = warp.index();
                    let fifth = warp.once(|_| maps.get(index * 32 + 5));
                    let mirrored = warp.shuffle(&own, |lane| 31 - lane.in_warp());
                    let firsts = warp.each_lane(|lane, _| own.get(lane)[0]);
                    let folds = [warp.sum(&firsts), warp.max(&firsts)];
                    warp.each_lane(|lane, out| {
                        out.set(lane.index(), [scanned.get(lane), reduced, fifth, mirrored.get(lane), folds]);
                    });
                });
            }

            /// Runs the atomics on chip, whose totals it returns with a float's, and on `totals` and `double`.
            pub fn atomics(
                &mut self,
                block: &mut Block,
                values: Slice<i32>,
                mut totals: SliceMut<i32>,
                mut double: SliceMut<f64>,
            ) -> [i32; 10] {
                tally(block, values, &mut self.totals);
                tally(block, values, &mut totals);
                block.update(&mut self.floats, |_, _| 0.0);
                block.for_each(values.len(), (&mut self.floats, &mut double), |i, (floats, double)| {
                    floats.fetch_add(0, 1.0);
                    double.fetch_add(0, values.get(i).into());
                });
                core::array::from_fn(|i| if i < 9 { self.totals.get(i) } else { self.floats.get(0) as i32 })
            }

            /// Appends the even values to `out` and to eight slots on chip. Returns the slots and both counts.
            pub fn evens(&mut self, block: &mut Block, values: Slice<i32>, mut out: SliceMut<i32>) -> [i32; 10] {
                let even = |i| Some(values.get(i)).filter(|value| value % 2 == 0);
                let counts =
                    [block.append(values.len(), &mut out, even), block.append(values.len(), &mut self.few, even)];
                core::array::from_fn(|i| if i < 8 { self.few.get(i) } else { counts[i - 8] as i32 })
            }

            /// A value that takes more than one round to broadcast.
            pub fn packed(&mut self, block: &mut Block, a: U8x16, b: U8x16) -> [u32; 20] {
                block.once((), |()| {
                    core::array::from_fn(|i| if i < 19 { a.dot(b) + i as u32 } else { a.squared_distance(b) })
                })
            }
        }
    };
}

collectives!(Lanes32, 32);
collectives!(Lanes96, 96);
collectives!(Lanes1024, 1024);
