//! Collectives that move values among a team's members, as tagged words.
//!
//! A value is its own flag, so an exchange takes one trip through memory. It needs a fence only to publish what the member
//! has written to buffers, and the builder knows whether there can be any such write.

use bytemuck::Pod;
use dwell_shared::control_block::MAX_SHARES;
use dwell_shared::tagged::{self, PAYLOAD_BYTES, TaggedWord};
use dwell_shared::team::EXCHANGE_WORDS;

use super::handle::{Step, Team};
use crate::collectives::array::{OnChip, sealed::Open};
use crate::collectives::{block::Block, loops::rolled, loops::unrolled, number::Number, per_lane::PerLane, warp};
use crate::context::{ControlBlockRef, WARP_SLOT};
use crate::hardware;
use crate::primitives::{BufferUse, Fold, WARP};

/// Reads of one address take turns. So a short exchange is written this often, and each member reads one copy.
const COPIES: u32 = 4;
/// The most words in such an exchange.
const SHORT: u32 = 4096;

const fn words<T>() -> usize {
    size_of::<T>().div_ceil(PAYLOAD_BYTES)
}

/// The words of one step.
#[derive(Clone, Copy)]
struct Exchange {
    shared: ControlBlockRef,
    step: Step,
    is_short: bool,
    /// Where this member's copy starts.
    own_copy: u32,
    /// Whether it also orders writes to buffers.
    is_fenced: bool,
}

impl Exchange {
    #[inline(always)]
    #[track_caller]
    fn begin<T>(team: &mut Team, block: &mut Block, words: u32) -> Self {
        const { assert!(size_of::<T>() > 0 && size_of::<T>() <= WARP_SLOT, "a team exchanges values of 1 to 32 bytes") };
        let is_fenced = hardware::buffer_use() == BufferUse::WRITTEN;
        if is_fenced {
            block.sync();
        }
        hardware::count_buffer_use();
        let step = team.next_step();
        if block.lane() == 0 {
            hardware::entered_step(step.number);
        }
        let is_short = words <= SHORT;
        let own_copy = if is_short { team.index % COPIES * SHORT } else { 0 };
        Self { shared: team.shared(), step, is_short, own_copy, is_fenced }
    }

    /// It must come before this lane's first `post`, where it releases what the barrier in `begin` has ordered before it.
    /// After a lane's last `await_pairs` it acquires that.
    #[inline(always)]
    fn fence(self) {
        if self.is_fenced {
            hardware::device_fence();
        }
    }

    /// Writes a value's words, from word `first` on and `stride` apart.
    #[inline(always)]
    fn post<T: Pod>(self, first: u32, stride: u32, value: T) {
        for i in 0..words::<T>() {
            let word = TaggedWord::new(self.step.tag, tagged::payload_of(&value, i));
            let at = first + i as u32 * stride;
            if self.is_short {
                // The remainder changes nothing, but lets the copies share one address in a register.
                (0..COPIES)
                    .for_each(|copy| self.shared.exchange(self.step.number, copy * SHORT + at % SHORT).post(word.0));
            } else {
                self.shared.exchange(self.step.number, at).post(word.0);
            }
        }
    }

    /// Reads and acquires what `post` writes, and says whether all of it has come.
    #[inline(always)]
    fn poll<T: Pod>(self, first: u32, stride: u32) -> (T, bool) {
        let mut has_come = true;
        let mut i = 0;
        let value = tagged::map_payloads(T::zeroed(), |_| {
            let word = self.shared.exchange(self.step.number, self.own_copy + first + i * stride);
            i += 1;
            // Every word follows the fence, so it is enough to acquire the last. Loads after that would wait for it.
            let word = TaggedWord(word.poll(self.is_fenced && i as usize == words::<T>()));
            has_come &= word.tag() == self.step.tag;
            word.payload()
        });
        (value, has_come)
    }

    /// Waits for `DEPTH` pairs of words, from the even word `first` on and `stride` apart, and gives their payloads. It leaves
    /// out the words from `count` on, and acquires nothing.
    #[inline(always)]
    #[track_caller]
    fn await_pairs<const DEPTH: usize>(self, team: &Team, first: u32, stride: u32, count: u32) -> [[u32; 2]; DEPTH] {
        let Step { number, tag } = self.step;
        let even = |pair: usize| first + pair as u32 * stride;
        let blank = TaggedWord::new(tag, 0);
        let mut pairs = [[blank; 2]; DEPTH];
        team.wait(tag, || {
            pairs = unrolled(|i| {
                let word = self.shared.exchange(number, self.own_copy + even(i));
                word.read_pair_if(even(i) < count, blank.0).map(TaggedWord)
            });
            let wrong_bits = |i: usize| {
                let [first, second] = pairs[i].map(|word| word.tag() ^ tag);
                first | if even(i) + 1 == count { 0 } else { second }
            };
            (0..DEPTH).fold(0, |bits, i| bits | wrong_bits(i)) == 0
        });
        pairs.map(|pair| pair.map(TaggedWord::payload))
    }

    /// Waits for this lane's share of `count` words, `DEPTH` pairs at a time, and gives each to `keep` with its place.
    #[inline(always)]
    #[track_caller]
    fn receive<const DEPTH: usize>(self, team: &Team, block: &Block, count: u32, keep: impl Fn(u32, u32)) {
        let (mut first, stride) = (2 * block.lane(), 2 * block.lanes() as u32);
        while first < count {
            hardware::keep_rolled();
            let pairs = self.await_pairs::<DEPTH>(team, first, stride, count);
            unrolled::<DEPTH, _>(|i| {
                [0, 1].map(|which| keep(first + i as u32 * stride + which, pairs[i][which as usize]))
            });
            first += DEPTH as u32 * stride;
        }
    }
}

/// Writes word `at` of some elements, each of which has whole words. They must be valid, and start at a multiple of 4 bytes.
#[inline(always)]
unsafe fn write_word<T>(elements: *mut T, at: usize, payload: u32) {
    let offset = at % words::<T>() * PAYLOAD_BYTES;
    // SAFETY: only bytes of the word's element are written.
    unsafe {
        if size_of::<T>().is_multiple_of(PAYLOAD_BYTES) {
            return elements.cast::<u32>().add(at).write(payload);
        }
        let element = elements.add(at / words::<T>()).cast::<u8>();
        for (place, byte) in (offset..size_of::<T>()).zip(payload.to_le_bytes()) {
            element.add(place).write(byte);
        }
    }
}

impl Team {
    /// Combines each member's `value`, and gives all the same result. `combine` should be associative and commutative, and `T`
    /// is 32 bytes at most. The order depends only on the team's size and the number of lanes.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, team: &mut Team, sum: f32, count: f32) {
    /// // Two sums for the price of one.
    /// let [sum, count] = team.reduce(block, [sum, count], [0.0; 2], |a, b| [a[0] + b[0], a[1] + b[1]]);
    /// # }
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn reduce<T: Pod>(
        &mut self,
        block: &mut Block,
        value: T,
        identity: T,
        combine: impl Fn(T, T) -> T + Sync,
    ) -> T {
        self.combine(block, value, identity, &combine, |own| warp::reduce(own, &combine))
    }

    /// As [`reduce`](Self::reduce), for a value from each lane of each member. It is quicker than a reduction over the block and
    /// then one over the team.
    #[inline(always)]
    #[track_caller]
    pub fn reduce_lanes<T: Pod>(
        &mut self,
        block: &mut Block,
        values: &PerLane<T>,
        identity: T,
        combine: impl Fn(T, T) -> T + Sync,
    ) -> T {
        let _inside = hardware::collective();
        let mut own = block.gather(block.width(), warp::reduce(values.0, &combine), identity);
        // Only the first lane's is sent.
        if block.lane() < WARP as u32 {
            own = warp::reduce_groups(block.width(), own, &combine);
        }
        self.reduce(block, own, identity, combine)
    }

    /// The sum of each member's `value`. Integers wrap.
    #[inline(always)]
    #[track_caller]
    pub fn sum<T: Number>(&mut self, block: &mut Block, value: T) -> T {
        self.fold(block, Fold::Sum, value)
    }

    /// The least of each member's `value`.
    #[inline(always)]
    #[track_caller]
    pub fn min<T: Number>(&mut self, block: &mut Block, value: T) -> T {
        self.fold(block, Fold::Min, value)
    }

    /// The greatest of each member's `value`.
    #[inline(always)]
    #[track_caller]
    pub fn max<T: Number>(&mut self, block: &mut Block, value: T) -> T {
        self.fold(block, Fold::Max, value)
    }

    /// Whether any member's `vote` holds.
    #[inline(always)]
    #[track_caller]
    pub fn any(&mut self, block: &mut Block, vote: bool) -> bool {
        self.max(block, u32::from(vote)) != 0
    }

    /// Whether every member's `vote` holds.
    #[inline(always)]
    #[track_caller]
    pub fn all(&mut self, block: &mut Block, vote: bool) -> bool {
        !self.any(block, !vote)
    }

    /// The `value` of member `from`, on whom all must agree. `T` is 32 bytes at most.
    ///
    /// # Panics
    ///
    /// If there is no such member.
    #[inline(always)]
    #[track_caller]
    pub fn broadcast<T: Pod>(&mut self, block: &mut Block, value: T, from: usize) -> T {
        let _inside = hardware::collective();
        assert!(from < self.size(), "no such member in the team");
        hardware::broadcasts(self.step, from);
        let either = |a: T, b: T| {
            let mut i = 0..;
            tagged::map_payloads(a, |word| word | i.next().map_or(0, |i| tagged::payload_of(&b, i)))
        };
        self.reduce(block, if from == self.index() { value } else { T::zeroed() }, T::zeroed(), either)
    }

    /// Replaces each element of every member's `array`. Element `i` is worked out once, as `new(i, array)` by the member in whose
    /// [`share`](Self::share) it lies, while the array still has its old values. An element is 32 bytes at most.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, team: &mut Team, matrix: Rows<f32>, x: &mut OnChip<f32, 768>) {
    /// // Multiplies `x` by a matrix, with some rows to each member.
    /// team.all_gather(block, x, |row, x| matrix[row].iter().zip(x).map(|(a, x)| a * x).sum());
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If the array has more than 65,536 elements, or more than 256 KiB with each rounded up to 4 bytes.
    #[inline(always)]
    #[track_caller]
    pub fn all_gather<T: Pod, const N: usize>(
        &mut self,
        block: &mut Block,
        array: &mut OnChip<T, N>,
        new: impl Fn(usize, &[T]) -> T + Sync,
    ) {
        self.all_gather_rows(block, array, array.len(), 1, new);
    }

    /// As [`all_gather`](Self::all_gather), for only the first `rows` rows of `width` elements. Each member works out all the
    /// elements of the rows in its `share(rows)`.
    ///
    /// ```
    /// # use dwell_gpu::*;
    /// # fn example(block: &mut Block, team: &mut Team, own: &OnChip<f32>, heads: &mut OnChip<f32>) {
    /// // Each member has worked out some of 12 heads, of 64 values each.
    /// let first = team.share(12).start * 64;
    /// team.all_gather_rows(block, heads, 12, 64, |i, _| own[i - first]);
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If `width` is 0, if the array has fewer rows, or if those are more than `all_gather` takes. Each member that has no row
    /// counts as 4 bytes.
    #[inline(always)]
    #[track_caller]
    pub fn all_gather_rows<T: Pod, const N: usize>(
        &mut self,
        block: &mut Block,
        array: &mut OnChip<T, N>,
        rows: usize,
        width: usize,
        new: impl Fn(usize, &[T]) -> T + Sync,
    ) {
        let _inside = hardware::collective();
        let is_small = (rows <= u32::MAX as usize) & (1..=u32::MAX as usize).contains(&width);
        let (rows, width) = (rows as u32, width as u32);
        assert!(is_small & (rows as usize * width as usize <= array.len()), "the array has no such rows to gather");
        // After the elements, each member with no rows writes a blank, since every member must be heard in every step.
        let filled = rows * width * words::<T>() as u32;
        let count = filled + self.size.saturating_sub(rows);
        assert!(count as usize <= EXCHANGE_WORDS, "the array is too long for a team to gather");

        let (lane, lanes) = (block.lane(), block.lanes() as u32);
        let exchange = Exchange::begin::<T>(self, block, count);
        let own = self.share(rows as usize);
        let (mut place, end) = (own.start as u32 * width + lane, own.end as u32 * width);
        if (place < end) | (lane == 0) {
            exchange.fence();
            if self.index >= rows {
                exchange.post(filled + self.index - rows, 1, 0u32);
            }
        }
        while place < end {
            hardware::keep_rolled();
            exchange.post(place * words::<T>() as u32, 1, new(place as usize, array));
            place += lanes;
        }
        array.touch(&mut block.changed);
        // If a lane has panicked, the others leave at the end, or while they wait for its words.
        block.barrier();

        // SAFETY: there is a barrier on each side, and each word has one lane.
        let (elements, _) = unsafe { array.cells() }.parts;
        let keep = |at: u32, payload| {
            if at < filled {
                // SAFETY: the word is one of the array's, which starts at a multiple of 16 bytes.
                unsafe { write_word(elements, at as usize, payload) };
            }
        };
        // Each turn is a trip to memory, and each pair in it takes time and registers even where a lane has none.
        if count <= 4 * lanes {
            exchange.receive::<2>(self, block, count, keep);
        } else if lanes <= 256 {
            exchange.receive::<8>(self, block, count, keep);
        } else {
            exchange.receive::<4>(self, block, count, keep);
        }
        if 2 * lane < count {
            exchange.fence();
        }
        block.sync();
        hardware::passed_step(exchange.step.number, self.size);
    }

    #[inline(always)]
    #[track_caller]
    fn fold<T: Number>(&mut self, block: &mut Block, fold: Fold, value: T) -> T {
        self.combine(block, value, T::identity(fold), |a, b| T::combine(fold, a, b), |own| warp::fold(fold, own))
    }

    /// Each lane takes some members' values, each warp combines its lanes' `over_warp`, and every lane combines the warps'.
    #[inline(always)]
    #[track_caller]
    fn combine<T: Pod>(
        &mut self,
        block: &mut Block,
        value: T,
        identity: T,
        combine: impl Fn(T, T) -> T,
        over_warp: impl Fn(T) -> T,
    ) -> T {
        const { assert!(align_of::<T>() <= 16, "such a value may be aligned to 16 bytes at most") };
        let _inside = hardware::collective();
        let (lane, lanes) = (block.lane(), block.lanes() as u32);
        // First comes the first word of each member's value, and so on.
        let exchange = Exchange::begin::<T>(self, block, (MAX_SHARES * words::<T>()) as u32);
        if lane == 0 {
            exchange.fence();
            exchange.post(self.index, MAX_SHARES as u32, value);
        }
        let totals = block.scratch::<T>();
        // The last of several warps to poll is later than one alone. But one alone would take long over many words, and
        // would need a second fence.
        let is_alone = words::<T>() == 1 && !exchange.is_fenced;
        let warps = if is_alone { 1 } else { lanes.min(self.size).div_ceil(WARP as u32) };
        if lane / (WARP as u32) < warps {
            let own = if is_alone {
                self.combine_pairs(exchange, lane, identity, &combine)
            } else {
                self.combine_members(exchange, (lane, lanes), identity, &combine)
            };
            let total = over_warp(own);
            if lane.is_multiple_of(WARP as u32) {
                // SAFETY: each warp has a slot in the scratch space, and the barrier below comes before the reads.
                unsafe { totals.add(lane as usize / WARP).write(total) };
            }
        }
        block.sync();
        hardware::passed_step(exchange.step.number, self.size);
        // SAFETY: each of the first `warps` has written its slot.
        let total_of = |warp: u32| unsafe { totals.add(warp as usize).read() };
        rolled(1..warps).fold(total_of(0), |total, warp| combine(total, total_of(warp)))
    }

    /// Combines the values of one word that a lane of the first warp takes: a pair of members, and every 32nd pair after.
    #[inline(always)]
    #[track_caller]
    fn combine_pairs<T: Pod>(&self, exchange: Exchange, lane: u32, identity: T, combine: impl Fn(T, T) -> T) -> T {
        const STRIDE: u32 = 2 * WARP as u32;
        const DEPTH: usize = 3;
        let mut own = identity;
        let mut first = 2 * lane;
        while first < self.size {
            hardware::keep_rolled();
            let pairs = exchange.await_pairs::<DEPTH>(self, first, STRIDE, self.size);
            let value = |i: usize, which: usize| {
                let is_member = first + i as u32 * STRIDE + (which as u32) < self.size;
                if is_member { tagged::map_payloads(identity, |_| pairs[i][which]) } else { identity }
            };
            let [a, b, c]: [T; DEPTH] = unrolled(|i| combine(value(i, 0), value(i, 1)));
            own = combine(combine(own, a), combine(b, c));
            first += DEPTH as u32 * STRIDE;
        }
        own
    }

    /// Combines the values that a lane takes otherwise: the member of its own number, and on from there.
    #[inline(always)]
    #[track_caller]
    fn combine_members<T: Pod>(
        &self,
        exchange: Exchange,
        (lane, lanes): (u32, u32),
        identity: T,
        combine: impl Fn(T, T) -> T,
    ) -> T {
        let mut own = identity;
        let mut member = lane;
        while member < self.size {
            hardware::keep_rolled();
            let mut seen = (identity, false);
            self.wait(exchange.step.tag, || {
                seen = exchange.poll(member, MAX_SHARES as u32);
                seen.1
            });
            own = if member == lane { seen.0 } else { combine(own, seen.0) };
            member += lanes;
        }
        own
    }
}
