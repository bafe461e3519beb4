//! Teams, pipelines, shared buffers, long arguments and streams.

use bytemuck::{Pod, Zeroable};
use dwell_gpu::{
    Block, Cells, Flow, Inline, Kept, OnChip, Parent, Part, Portable, Sender, SharedBuffer, Slice, Stages, State, Team,
};

/// Not a multiple of 32, so that the lanes' shares of every array are uneven.
pub const GATHERED: usize = 203;
pub const PIECE: usize = 301;
/// The exchanges in one round of `Crew::rounds`.
pub const EXCHANGES: u64 = 5;

/// A number that differs for any other two.
pub fn mix(a: u32, b: u32) -> u32 {
    (a.wrapping_mul(0x9e37_79b1) ^ b).wrapping_mul(0x85eb_ca6b).rotate_left(13)
}

/// The ways in which `Crew::go_wrong` can.
pub mod mistake {
    pub const NONE: u32 = 0;
    pub const PANIC_BEFORE_SUM: u32 = 1;
    pub const PANIC_IN_GATHER: u32 = 2;
    pub const PANIC_IN_PIPELINE: u32 = 3;
    pub const OTHER_SUM: u32 = 4;
    pub const OTHER_KIND: u32 = 5;
    pub const RETURN: u32 = 6;
    pub const NO_SIGNAL: u32 = 7;
    pub const NO_BARRIER: u32 = 8;
    pub const RETURN_AFTER_WAIT: u32 = 9;
    pub const SAME_LINE: u32 = 10;
    pub const OTHER_SOURCE: u32 = 11;
}

/// It has padding after `scale`, and at its end.
#[derive(Clone, Copy, Portable)]
struct Job<'a> {
    scale: u8,
    from: Slice<'a, u32>,
    to: Cells<'a, u32>,
    offsets: [u32; 127],
}

/// What each member of a team has found.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Survey {
    pub total: f64,
    pub least: i64,
    pub members: u32,
    pub last: [u16; 3],
    pub any_odd: u8,
    pub all_odd: u8,
    pub ordered: f32,
}

#[derive(State)]
pub struct Crew {
    values: OnChip<u32, GATHERED>,
    /// Fewer than a GPU's workers, and of a size that fills no whole word.
    few: OnChip<[u8; 5], 2>,
    stages: Stages<u16, PIECE, 3>,
    table: SharedBuffer<u16>,
    own: Kept<u16>,
}

#[dwell_gpu::service(lanes = 96, workers = all)]
impl Crew {
    fn init(block: &mut Block) -> Self {
        Self {
            values: block.on_chip(|_| 0),
            few: block.on_chip(|_| [0; 5]),
            stages: block.stages(),
            table: block.shared_buffer(),
            own: Kept::default(),
        }
    }

    #[team]
    pub fn survey(&mut self, block: &mut Block, team: &mut Team, seed: u32) -> Survey {
        let index = team.index();
        let numbers = block.each_lane((), |lane, ()| lane.index() as u64);
        Survey {
            total: team.sum(block, index as f64 + 0.5),
            least: team.min(block, i64::from(seed) - index as i64),
            members: (team.reduce_lanes(block, &numbers, 0, |a, b| a + b) / (96 * 95 / 2)) as u32,
            last: team.broadcast(block, [1, 2, 3].map(|k| k * index as u16), team.size() - 1),
            any_odd: team.any(block, index % 2 == 1).into(),
            all_odd: team.all(block, index % 2 == 1).into(),
            ordered: team.sum(block, f32::from_bits(mix(seed, index as u32) >> 2)),
        }
    }

    /// Runs checked rounds from `first` until `end` or until it must yield. Gives the next round, or `u32::MAX` for a wrong value.
    #[child(team)]
    fn rounds(&mut self, block: &mut Block, team: &mut Team, cells: Cells<u32>, first: u32, end: u32) -> u32 {
        let (index, size) = (team.index(), team.size());
        let next = (index + 1) % size;
        let mut is_wrong = false;
        let mut round = first;
        block.update(&mut self.values, |i, _| mix(first, i as u32));
        while round < end {
            team.all_gather(block, &mut self.values, |i, old| {
                let other = (i + 77) % GATHERED;
                old[other].wrapping_sub(mix(round, other as u32)).wrapping_add(mix(round + 1, i as u32))
            });
            is_wrong |= block.any(GATHERED, |i| self.values[i] != mix(round + 1, i as u32));

            block.once((), |()| cells.set(index, mix(round, index as u32)));
            team.sync(block);
            is_wrong |= block.any(size, |member| cells.get(member) != mix(round, member as u32));

            // This one publishes a write too.
            block.once((), |()| cells.set(size + index, round));
            let own = [1, u64::from(round), index as u64, u64::from(round) << 32];
            let sums = team.reduce(block, own, [0; 4], |a, b| core::array::from_fn(|i| a[i].wrapping_add(b[i])));
            let expected = [own[0], own[1], 0, own[3]].map(|each| each.wrapping_mul(size as u64));
            is_wrong |= sums != [expected[0], expected[1], (size * (size - 1) / 2) as u64, expected[3]];
            is_wrong |= block.any(1, |_| cells.get(size + next) != round);

            team.all_gather(block, &mut self.few, |i, _| [round as u8, 1, 2, 3, i as u8]);
            is_wrong |= block.any(2, |i| self.few[i] != [round as u8, 1, 2, 3, i as u8]);
            round += 1;
            if team.should_yield(block) {
                break;
            }
        }
        if team.any(block, is_wrong) { u32::MAX } else { round }
    }

    /// Runs so many rounds, on teams of up to `members`, which `varies`. Gives how many teams that took, or 0 for a wrong value.
    pub async fn exchange(flow: Flow<'_, Self>, cells: Cells<'_, u32>, count: u32, members: u32, varies: u32) -> u32 {
        let mut round = 0;
        let mut teams = 0;
        while round < count {
            let size = if varies == 0 { members } else { 1 + mix(round, teams) % members };
            let end = if varies == 0 { count } else { count.min(round + varies) };
            round = flow.run(Self::child().rounds(cells, round, end).blocks(size as usize)).await;
            teams += 1;
        }
        if round == count { teams } else { 0 }
    }

    /// Hands a total round the members, each of which adds its number plus one, so many times.
    #[team]
    pub fn relay(&mut self, block: &mut Block, team: &mut Team, total: Cells<'_, u32>, laps: u32) {
        let (index, size) = (team.index(), team.size());
        for lap in 0..laps {
            team.wait_for(block, (index + size - 1) % size, lap + u32::from(index > 0));
            block.once((), |()| total.set(0, total.get(0).wrapping_mul(3).wrapping_add(index as u32 + 1)));
            team.signal(block);
        }
    }

    #[child(sum)]
    fn count(_: &mut Block, part: Part) -> u64 {
        part.index() as u64
    }

    /// Plain children before and after a team, queued as one chain. Gives the sum of the numbers below `blocks`, twice.
    pub async fn sandwich(flow: Flow<'_, Self>, cells: Cells<'_, u32>, blocks: u32) -> [u64; 3] {
        let before = flow.spawn(Self::child().count().blocks(blocks as usize)).await;
        let team = flow.spawn(Self::child().rounds(cells, 0, 1).after(&before)).await;
        let after = flow.spawn(Self::child().count().blocks(blocks as usize).after(&team)).await;
        [before.await, team.await.into(), after.await]
    }

    /// Gives back the old table, or the new one if the old is in use.
    pub fn load(&mut self, block: &mut Block, table: Kept<u16>) -> Kept<u16> {
        if self.table.is_in_use(block) { table } else { self.table.replace(block, table) }
    }

    pub fn keep(&mut self, own: Kept<u16>) {
        self.own = own;
    }

    #[keyed]
    pub fn peek_kept(&mut self, key: u64) -> u16 {
        self.own[key as usize]
    }

    /// A digest of the table from `start` on, in pieces of `len`, of which each member takes `most` at most. The members
    /// agree on a number after each.
    #[team(sum)]
    pub fn digest(&mut self, block: &mut Block, team: &mut Team, start: u32, len: u32, most: u32) -> u32 {
        let table = self.table.read();
        let table = table.slice(start as usize..table.len());
        let own = team.share(table.len());
        self.stages.stream(block, table.slice(own.clone()).pieces(len as usize), |block, pipeline| {
            let mut digest = 0u32;
            let mut place = own.start;
            for _ in 0..most {
                let piece = pipeline.next(block).unwrap_or_default();
                digest = digest.wrapping_add(block.sum(piece.len(), |i| mix((place + i) as u32, piece[i].into())));
                place += piece.len();
                if team.all(block, piece.is_empty()) {
                    break;
                }
            }
            digest
        })
    }

    /// The same digest of the whole table, through new stages of `len` elements, taking ever more at a time. With `extra`, it
    /// takes so many more than there are.
    #[team(sum)]
    pub fn digest_by_takes(&mut self, block: &mut Block, team: &mut Team, len: u32, count: u32, extra: u32) -> u32 {
        let table = self.table.read();
        let own = team.share(table.len());
        let mut stages = block.alloc_stages(len as usize, count as usize);
        stages.stream(block, table.slice(own.clone()).pieces(len as usize), |block, pipeline| {
            let (mut digest, mut place, end) = (0u32, own.start, own.end + extra as usize);
            for step in (0..).step_by(7) {
                let count = step.min(end - place);
                pipeline.take(block, count, |block, done, part| {
                    let sum = block.sum(part.len(), |i| mix((place + done + i) as u32, part[i].into()));
                    digest = digest.wrapping_add(sum);
                });
                place += count;
                if place == end {
                    break;
                }
            }
            digest
        })
    }

    /// Gathers rows of three-byte elements into a new array of `len`. Gives how many elements are wrong, in all the members.
    #[team(sum)]
    pub fn gather_rows(&mut self, block: &mut Block, team: &mut Team, len: u32, rows: u32, width: u32) -> u32 {
        let (rows, width, index, size) = (rows as usize, width as usize, team.index(), team.size());
        let mut array = block.alloc(len as usize, |i| [i as u8, 0xee, 0xee]);
        team.all_gather_rows(block, &mut array, rows, width, |i, old| [old[i][0], (i >> 8) as u8, index as u8]);
        let wrong = block.count(array.len(), |i| {
            let owner = (0..size).find(|&member| Team::share_of(rows, member, size).contains(&(i / width)));
            array[i] != owner.map_or([i as u8, 0xee, 0xee], |owner| [i as u8, (i >> 8) as u8, owner as u8])
        });
        block.free(&mut array);
        wrong as u32
    }

    /// Member `culprit` makes a mistake.
    #[team]
    pub fn go_wrong(
        &mut self,
        block: &mut Block,
        team: &mut Team,
        cells: Cells<'_, u32>,
        how: u32,
        culprit: u32,
    ) -> u32 {
        let (index, size) = (team.index(), team.size());
        let does = |mistake| how == mistake && index == culprit as usize;
        let table = self.table.read();
        self.stages.stream(block, table.pieces(PIECE), |block, pipeline| {
            let piece = pipeline.next(block).unwrap_or_default();
            block.for_each(piece.len(), (), |i, ()| {
                assert!(!(does(mistake::PANIC_IN_PIPELINE) && i == 70), "in the pipeline")
            });
            assert!(!does(mistake::PANIC_BEFORE_SUM), "before the sum");
            team.all_gather(block, &mut self.values, |_, _| {
                assert!(!does(mistake::PANIC_IN_GATHER), "in the gather");
                0
            });
        });
        if how == mistake::RETURN_AFTER_WAIT {
            // The culprit waits long enough to answer the supervisor's probe, while the others work.
            let work = if does(how) { 0 } else { 20_000 };
            block.once((), |()| (0..work).for_each(|_| cells.set(index, cells.get(index) + 1)));
            team.signal(block);
            team.wait_for(block, (culprit as usize + 1) % size, 1);
        } else if how == mistake::SAME_LINE {
            return if does(how) { team.min(block, 1) } else { team.max(block, 1) };
        } else if how == mistake::OTHER_SOURCE {
            return team.broadcast(block, 1, usize::from(does(how)));
        }
        if does(mistake::RETURN) || does(mistake::RETURN_AFTER_WAIT) {
            return 0;
        } else if does(mistake::OTHER_SUM) {
            return team.sum(block, 2);
        } else if does(mistake::OTHER_KIND) {
            team.sync(block);
        } else if does(mistake::NO_SIGNAL) {
            team.wait_for(block, (index + 1) % size, 1);
        }
        let members = team.sum(block, 1);
        block.once((), |()| cells.set(index, members));
        if how == mistake::NO_BARRIER { block.once((), |()| cells.get((index + 1) % size)) } else { members }
    }

    #[child]
    fn apply(block: &mut Block, part: Part, job: Job<'_>) {
        let own = part.of(job.from.len());
        block.for_each(own.len(), (), |i, ()| {
            let i = own.start + i;
            job.to.set(i, job.from[i] * u32::from(job.scale) + job.offsets[i % 127]);
        });
    }

    /// Scales each half of `from` and adds offsets to it, in two children of which the second waits.
    pub async fn halves(flow: Flow<'_, Self>, from: Slice<'_, u32>, to: Cells<'_, u32>, offsets: Inline<'_, u32>) {
        let job = move |scale, from| Job { scale, from, to, offsets: core::array::from_fn(|i| offsets[i]) };
        let first = flow.spawn(Self::child().apply(job(2, from))).await;
        flow.run(Self::child().apply(job(3, from.slice(0..from.len() / 2))).after(&first)).await;
    }

    #[keyed]
    pub fn weigh(&mut self, key: u64, words: [u32; 128], last: u8) -> u64 {
        key + u64::from(words[0]) + u64::from(words[usize::from(last)])
    }

    /// Streams `count` items, each of which takes a team, and notes in `sent` how many have gone.
    pub async fn report(flow: Flow<'_, Self>, mut items: Sender<'_, [u8; 7]>, sent: Cells<'_, u32>, count: u32) -> u32 {
        for i in 0..count {
            let survey = flow.run(Self::child().survey(i)).await;
            let [a, b, c, d] = i.to_le_bytes();
            sent.set(0, i + 1);
            items.send([a, b, c, d, survey.members as u8, 0xfe, 0xff]).await;
        }
        count
    }

    /// Streams the longest items as fast as it can, and then panics if `fails` is not 0.
    pub async fn flood(_: Flow<'_, Self>, count: u32, fails: u32, mut items: Sender<'_, [u32; 32]>) {
        for i in 0..count {
            items.send(core::array::from_fn(|k| mix(i, k as u32))).await;
        }
        assert!(fails == 0, "the flood has run dry");
    }
}
