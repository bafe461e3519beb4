//! The service that carries one type.

/// Makes the shard for a type. With `number`, it also has the reductions that only a `dwell_gpu::Number` has.
///
/// Most methods take two values, compute `a.blend(b)` or some `item(a, b, i)`, and send that on its way.
macro_rules! carrier {
    ($service:ident, $ty:ident, number) => {
        carrier!($service, $ty, (sum, warp_sum, sum_part, child_sum), (min, warp_min, min_part, child_min),
            (max, warp_max, max_part, child_max));
    };
    ($service:ident, $ty:ident $(, ($fold:ident, $warp_fold:ident, $part:ident, $child_fold:ident))*) => {
        use bytemuck::Zeroable;
        use dwell_gpu::{Block, Callback, Cells, Events, Flow, OnChip, Parent, Part, PerLane, Reply, Slice, SliceMut};

        use super::values::*;

        type T = $ty;

        #[derive(dwell_gpu::State)]
        pub struct $service {
            /// Puts the next field at an odd place.
            tag: u8,
            field: T,
            per_lane: PerLane<T>,
            on_chip: OnChip<T, LANES>,
        }

        #[dwell_gpu::service(lanes = 64, workers = 2)]
        impl $service {
            fn init(block: &mut Block) -> Self {
                let zero = T::zeroed();
                Self { tag: 0, field: zero, per_lane: PerLane::splat(zero), on_chip: block.on_chip(|_| zero) }
            }

            pub fn echo(&mut self, _tag: u8, a: T) -> T {
                a
            }

            pub fn reply(&mut self, a: T, _tag: u8, b: &T) -> T {
                a.blend(*b)
            }

            pub fn early_reply(&mut self, block: &mut Block, values: [T; 2], reply: Reply<T>) -> dwell_gpu::Replied {
                reply.send(block, values[0].blend(values[1]))
            }

            pub fn inline_slice(&mut self, values: &[T]) -> [T; 3] {
                [values[1], values[0].blend(values[1]), values[0]]
            }

            pub fn fallible(&mut self, fail: u8, a: T, b: T) -> Result<T, T> {
                if fail == 0 { Ok(a.blend(b)) } else { Err(a.blend(b)) }
            }

            pub fn lane(&self, a: T, b: T) -> T {
                a.blend(b)
            }

            pub fn emit(&mut self, block: &mut Block, a: T, b: T, events: Events<T>) {
                events.emit(block, a.blend(b));
                events.emit_each(block, 2, |i| item(a, b, i + 1));
            }

            pub fn buffers(&mut self, block: &mut Block, pairs: Slice<T>, mut results: SliceMut<T>) {
                block.update(&mut results, |i, _| pairs.get(2 * i).blend(pairs.get(2 * i + 1)));
            }

            pub fn cells(&mut self, block: &mut Block, pairs: Slice<T>, results: Cells<T>) {
                block.for_each(results.len(), (), |i, ()| results.set(i, pairs.get(2 * i).blend(pairs.get(2 * i + 1))));
            }

            pub fn keep(&mut self, block: &mut Block, a: T, b: T) {
                self.tag = self.tag.wrapping_add(1);
                self.field = a.blend(b);
                self.per_lane = Self::items(block, a, b);
                block.update(&mut self.on_chip, |i, _| item(a, b, i));
            }

            /// The field, and the values of the last lane and the last element.
            pub fn kept(&mut self, block: &mut Block) -> [T; 3] {
                [self.field, block.broadcast(&self.per_lane, LANES - 1), self.on_chip.get(LANES - 1)]
            }

            pub fn broadcast(&mut self, block: &mut Block, a: T, b: T) -> T {
                let items = Self::items(block, a, b);
                block.broadcast(&items, 33)
            }

            pub fn shuffle(&mut self, block: &mut Block, a: T, b: T) -> T {
                let items = Self::items(block, a, b);
                let reversed = block.shuffle(&items, |lane| LANES - 1 - lane.index());
                block.broadcast(&reversed, 2)
            }

            pub fn warp_shuffle(&mut self, block: &mut Block, a: T, b: T) -> T {
                block.warps(&mut self.on_chip, |warp| {
                    let items = warp.each_lane(|lane, _| item(a, b, lane.index()));
                    let swapped = warp.shuffle(&items, |lane| lane.in_warp() ^ 1);
                    warp.each_lane(|lane, on_chip| on_chip.set(lane.index(), swapped.get(lane)));
                });
                self.on_chip.get(32)
            }

            pub fn reduce(&mut self, block: &mut Block, a: T, b: T) -> T {
                block.reduce(63, T::zeroed(), |i| item(a, b, i), merge)
            }

            pub fn scan(&mut self, block: &mut Block, a: T, b: T) -> T {
                block.update(&mut self.on_chip, |i, _| item(a, b, i));
                block.scan(&mut self.on_chip, T::zeroed(), merge);
                self.on_chip.get(63)
            }

            pub async fn flow_reply(_flow: Flow<'_, Self>, a: T, b: T) -> T {
                a.blend(b)
            }

            #[child(reduce = merge)]
            fn part(_: &mut Block, part: Part, _tag: u8, a: T, b: T) -> T {
                item(a, b, part.index())
            }

            pub async fn children(flow: Flow<'_, Self>, a: T, b: T) -> T {
                flow.run(Self::child().part(1, a, b).blocks(3)).await
            }

            pub async fn callback(_flow: Flow<'_, Self>, a: T, b: T, host: Callback<'_, T, T>) -> T {
                host.call(a.blend(b)).await.unwrap_or(T::zeroed())
            }

            #[keyed]
            pub fn keyed(&mut self, _key: u64, a: T, b: T) -> T {
                a.blend(b)
            }

            // These reduce two values only, since a longer sum of floats depends on its order.
            $(
                pub fn $fold(&mut self, block: &mut Block, a: T, b: T) -> T {
                    block.$fold(2, |i| if i == 0 { a } else { b })
                }

                /// Reduces `a`, `b` and 30 zeros.
                pub fn $warp_fold(&mut self, block: &mut Block, a: T, b: T) -> T {
                    block.warps(&mut self.on_chip, |warp| {
                        let values = warp.each_lane(|lane, _| match lane.in_warp() {
                            5 => a,
                            26 => b,
                            _ => T::zeroed(),
                        });
                        let result = warp.$fold(&values);
                        warp.each_lane(|lane, on_chip| on_chip.set(lane.index(), result));
                    });
                    self.on_chip.get(40)
                }

                #[child($fold)]
                fn $part(_: &mut Block, part: Part, a: T, b: T) -> T {
                    if part.index() == 0 { a } else { b }
                }

                pub async fn $child_fold(flow: Flow<'_, Self>, a: T, b: T) -> T {
                    flow.run(Self::child().$part(a, b).blocks(2)).await
                }
            )*

            fn items(block: &mut Block, a: T, b: T) -> PerLane<T> {
                block.each_lane((), |lane, ()| item(a, b, lane.index()))
            }
        }

        #[cfg(not(target_os = "cuda"))]
        paths!($service, $ty $(, ($fold, $warp_fold, $child_fold))*);
    };
}
