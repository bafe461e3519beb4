//! Services that recurse or have large locals.

use dwell_gpu::{Block, Flow, Parent, Part, State};

/// Calls itself `depth` times. Each call's array outlives the next call, so no compiler can make a loop of it.
#[inline(never)]
pub fn descend(depth: u32, above: &[u32; 8]) -> u32 {
    let own = above.map(|word| word.wrapping_mul(31).wrapping_add(depth));
    let below = if depth == 0 { 0 } else { descend(depth - 1, &own) };
    own[below as usize % 8] ^ below.rotate_left(3)
}

/// What the first call of [`descend`] is given.
pub const TOP: [u32; 8] = [2, 3, 5, 7, 11, 13, 17, 19];

trait Player {
    fn play(&self, depth: u32, players: &[&dyn Player; 2]) -> u32;
}

struct Adder(u32);
struct Doubler;

impl Player for Adder {
    fn play(&self, depth: u32, players: &[&dyn Player; 2]) -> u32 {
        let Some(depth) = depth.checked_sub(1) else { return self.0 };
        players[depth as usize % 2].play(depth, players).rotate_left(1).wrapping_add(self.0)
    }
}

impl Player for Doubler {
    fn play(&self, depth: u32, players: &[&dyn Player; 2]) -> u32 {
        let Some(depth) = depth.checked_sub(1) else { return 1 };
        players[depth as usize % 2].play(depth, players).wrapping_mul(2) ^ depth
    }
}

/// Two methods that call each other `depth` times, only through trait objects.
pub fn rally(depth: u32) -> u32 {
    let players: [&dyn Player; 2] = [&Adder(depth), &Doubler];
    players[depth as usize % 2].play(depth, &players)
}

/// Fills a local array of `N` words, and follows a path through it that depends on its contents.
#[inline(never)]
pub fn wander<const N: usize>(seed: u32) -> u32 {
    let mut words = [0u32; N];
    for (i, word) in words.iter_mut().enumerate() {
        *word = (i as u32 ^ seed).wrapping_mul(2_654_435_761);
    }
    (0..50).fold(seed, |at, _| words[at as usize % N].rotate_left(11))
}

#[derive(State)]
pub struct Deep;

#[dwell_gpu::service(lanes = 64, workers = 2)]
impl Deep {
    fn init(_: &mut Block) -> Self {
        Self
    }

    pub fn in_handler(&mut self, depth: u32) -> u32 {
        descend(depth, &TOP)
    }

    /// The other lanes wait at a barrier meanwhile.
    pub fn in_one_lane(&mut self, block: &mut Block, depth: u32) -> u32 {
        block.sum(64, |lane| if lane == 37 { descend(depth, &TOP) } else { 0 })
    }

    pub fn through_objects(&mut self, depth: u32) -> u32 {
        rally(depth)
    }

    pub async fn in_flow(_flow: Flow<'_, Self>, depth: u32) -> u32 {
        descend(depth, &TOP)
    }

    #[child(max)]
    fn dive(_: &mut Block, _: Part, depth: u32) -> u32 {
        descend(depth, &TOP)
    }

    pub async fn in_child(flow: Flow<'_, Self>, depth: u32) -> u32 {
        flow.run(Self::child().dive(depth)).await
    }

    #[keyed]
    pub fn on_worker(&mut self, _key: u64, depth: u32) -> u32 {
        descend(depth, &TOP)
    }
}

#[derive(State)]
pub struct DeepGrid;

#[dwell_gpu::service(lanes = 64, workers = 1, grid_lanes = 96)]
impl DeepGrid {
    fn init(_: &mut Block) -> Self {
        Self
    }

    #[child(max)]
    fn dive(_: &mut Block, _: Part, depth: u32) -> u32 {
        descend(depth, &TOP)
    }

    pub async fn in_grid(flow: Flow<'_, Self>, depth: u32) -> u32 {
        flow.run(Self::child().dive(depth).blocks(3).as_grid()).await
    }
}

/// Sorts 40 pairs that depend on `seed`, and sums them in that order. The sort wants over 100 registers.
pub fn sorted_digest(seed: u32) -> u32 {
    let mut pairs = [(0i16, 0u8); 40];
    let mut state = seed;
    for pair in &mut pairs {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        *pair = ((state >> 16) as i16, (state >> 8) as u8);
    }
    pairs.sort_unstable_by_key(|&(number, tag)| (tag, number));
    pairs.iter().fold(0u32, |sum, &(number, _)| sum.wrapping_mul(31).wrapping_add(number as u32))
}

/// Its many lanes leave each of them 64 registers.
#[derive(State)]
pub struct Crowded;

#[dwell_gpu::service(lanes = 1024)]
impl Crowded {
    fn init(_: &mut Block) -> Self {
        Self
    }

    pub fn sort(&self, seed: u32) -> u32 {
        sorted_digest(seed)
    }

    pub fn rally(&self, depth: u32) -> u32 {
        rally(depth)
    }
}

#[derive(State)]
pub struct Bottomless {
    found: u32,
}

#[dwell_gpu::service(lanes = 32)]
impl Bottomless {
    fn init(_: &mut Block) -> Self {
        Self { found: descend(u32::MAX, &TOP) }
    }
}

/// The words in a local array of 6 KiB, and in one of 280 KiB.
pub const MODEST: usize = 6 << 8;
pub const HUGE: usize = 280 << 8;

#[derive(State)]
pub struct ModestArray;

#[dwell_gpu::service(lanes = 32)]
impl ModestArray {
    fn init(_: &mut Block) -> Self {
        Self
    }

    pub fn wander(&mut self, seed: u32) -> u32 {
        wander::<MODEST>(seed)
    }
}

#[derive(State)]
pub struct HugeArray;

#[dwell_gpu::service(lanes = 32)]
impl HugeArray {
    fn init(_: &mut Block) -> Self {
        Self
    }

    pub fn wander(&mut self, seed: u32) -> u32 {
        wander::<HUGE>(seed)
    }
}
