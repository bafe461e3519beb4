//! A service that logs, returns errors of its own, and has the bugs that the strict simulator finds.

use bytemuck::{CheckedBitPattern, NoUninit};
use dwell_gpu::{Block, Cells, Flow, OnChip, Parent, Part, State, debug, error, info, trace, warn};

#[derive(Clone, Copy, Debug, PartialEq, NoUninit, CheckedBitPattern)]
#[repr(u16)]
pub enum Flaw {
    Odd = 1,
    Huge = 700,
}

pub fn half(x: u64) -> Result<u64, Flaw> {
    match x {
        1000.. => Err(Flaw::Huge),
        _ if x % 2 == 1 => Err(Flaw::Odd),
        _ => Ok(x / 2),
    }
}

#[derive(State)]
pub struct Witness {
    table: OnChip<u32, 64>,
}

#[dwell_gpu::service(lanes = 64, workers = 2)]
impl Witness {
    fn init(block: &mut Block) -> Self {
        Self { table: block.on_chip(|_| 0) }
    }

    pub fn halve(&mut self, x: u64) -> Result<u64, Flaw> {
        half(x)
    }

    pub fn halve_in_lane(&self, x: u64) -> Result<u64, Flaw> {
        half(x)
    }

    pub async fn halve_in_flow(_flow: Flow<'_, Self>, x: u64) -> Result<u64, Flaw> {
        half(x)
    }

    #[keyed]
    pub fn halve_on_worker(&mut self, x: u64) -> Result<u64, Flaw> {
        half(x)
    }

    pub fn speak(&mut self, block: &mut Block, small: i8, big: u64, real: f32) {
        error!(block, "no arguments, {{braces}}\nand two lines");
        warn!(block, "{small} {small:#x} {big:>22} {big:b} {real:+.2} {real:e} {0:?} {0:05.1}", f64::from(real));
        info!(block, "{} {letter:?} {:-<6}|", small < 0, block.sum(3, |i| i as u32), letter = 'é');
        block.for_each(2, (), |i, ()| debug!("item {i}"));
        trace!(block, "unwanted");
    }

    #[child]
    fn chatter(block: &mut Block, part: Part, lines: u32) {
        let own = part.of(lines as usize);
        block.for_each(own.len(), (), |i, ()| info!("line {}", own.start + i));
    }

    /// Has the workers log `lines`, then logs one itself.
    pub async fn flood(flow: Flow<'_, Self>, lines: u32) {
        flow.run(Self::child().chatter(lines)).await;
        info!("line {lines}");
    }

    pub fn last_words(&mut self, block: &mut Block, index: u32) -> u32 {
        info!(block, "about to read {index}");
        self.table.get(index as usize)
    }

    /// Takes `microseconds`.
    pub fn spin(&mut self, block: &mut Block, microseconds: u32) {
        let start = block.now();
        while block.now() - start < u64::from(microseconds) * 1000 {}
    }

    /// Each lane writes its own element and reads that of the lane `step` after it.
    pub fn peek(&mut self, block: &mut Block, step: u32) {
        block.for_each(64, &mut self.table, |i, table| {
            table.set(i, 1 + step);
            table.get((i + step as usize) % 64);
        });
    }

    /// One lane wins an atomic, and takes a branch of its own.
    pub fn diverge(&mut self, block: &mut Block, cells: Cells<u32>) -> u32 {
        if cells.fetch_add(0, 1) == 0 {
            return block.sum(64, |_| 1);
        }
        block.max(64, |_| 2)
    }

    #[child]
    fn stamp(block: &mut Block, part: Part, cells: Cells<u32>, value: u32, stride: u32) {
        block.once((), |()| cells.set(part.index() * stride as usize, value + part.index() as u32));
    }

    /// Two children write the same cells. With no stride, each one's logical blocks do too.
    pub async fn stamp_twice(flow: Flow<'_, Self>, cells: Cells<'_, u32>, blocks: u32, stride: u32, ordered: u32) {
        let first = flow.spawn(Self::child().stamp(cells, 10, stride).blocks(blocks as usize)).await;
        let second = Self::child().stamp(cells, 20, stride).blocks(blocks as usize);
        flow.run(if ordered == 1 { second.after(&first) } else { second }).await;
    }

    /// The lanes from `first` to `last` of the last logical block panic while the others wait at a barrier.
    #[child]
    fn stumble(&mut self, block: &mut Block, part: Part, first: u32, last: u32) {
        block.update(&mut self.table, |lane, _| {
            assert!(part.index() + 1 < part.count() || !(first..=last).contains(&(lane as u32)), "it stumbled");
            0
        });
    }

    pub async fn fail_in_child(flow: Flow<'_, Self>, first: u32, last: u32) {
        flow.run(Self::child().stumble(first, last)).await;
    }

    /// As `stumble`, in a handler.
    pub fn fail_at_barrier(&mut self, block: &mut Block, first: u32, last: u32) {
        block.update(&mut self.table, |lane, _| Some(0).filter(|_| !(first..=last).contains(&(lane as u32))).unwrap());
    }

    /// Kills the CUDA context. It must not run on the simulator.
    pub fn write_to(&mut self, address: u64) {
        // SAFETY: none; the test wants the fault.
        unsafe { (address as *mut u32).write_volatile(1) }
    }
}
