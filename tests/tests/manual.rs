//! The manual's blocks of code that stand in no example, in enough surroundings to run.
#![allow(missing_docs)]

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use dwell::{Buffer, Device, Event, Module, Options, Overflow};
use dwell_gpu::raw::{Flag, Lease};
use dwell_gpu::{Accumulator, F16x8, F32x4};
use dwell_gpu::{Block, Callback, Cells, Events, Flow, OnChip, Parent, Part, Slice, SliceMut, State};
use dwell_gpu::{Kept, Portable, Sender, SharedBuffer, Stages, Team};
use hello::Scores;

#[derive(State)]
struct Sensors {
    levels: OnChip<f32, 64>,
    rows: OnChip<u32, 8>,
    counts: OnChip<u32, 256>,
}

#[derive(Clone, Copy, Debug, bytemuck::NoUninit, bytemuck::CheckedBitPattern)]
#[repr(u32)]
pub enum Flaw {
    Odd,
    Huge,
}

#[dwell_gpu::service(lanes = 32)]
impl Sensors {
    fn init(block: &mut Block) -> Self {
        Self { levels: block.on_chip(|i| i as f32 + 0.5), rows: block.on_chip(|_| 0), counts: block.on_chip(|_| 0) }
    }

    pub fn dump(&mut self, block: &mut Block, events: Events<f32>) {
        events.emit_each(block, 64, |i| self.levels.get(i));
    }

    pub fn tally(&mut self, block: &mut Block, text: Slice<u8>) -> Result<u32, Flaw> {
        block.for_each(text.len(), &mut self.counts, |i, counts| {
            counts[text[i]].fetch_add(1);
        });
        let found = self.counts.get(7);
        let share = 0.5;
        let count = 2;
        dwell_gpu::info!(block, "{found} of {} rows, {share:.1}%", self.rows.len());
        block.for_each(count, (), |i, ()| dwell_gpu::debug!("item {i:#x}"));
        Ok(found)
    }

    pub fn claim(&mut self, block: &mut Block) -> u32 {
        let is_first = block.once(&mut self.counts, |counts| u32::from(counts.fetch_add(0, 1) == 0));
        is_first * block.sum(2, |_| 1)
    }
}

#[test]
fn events_and_atomics() -> Result<()> {
    let device = Device::simulator()?;
    let sensors = device.start::<Sensors>()?;
    let mut receiver = sensors.events(Overflow::Wait)?;
    let ticket = sensors.request().dump().submit()?;
    let Event { sequence, value, .. } = receiver.receive()?;
    ticket.wait()?;
    assert_eq!((sequence, value, sensors.tally(&device.upload(&[7, 1, 7])?)?.ok()), (0, 0.5, Some(2)));
    Ok(())
}

#[test]
fn one_lane_decides_for_all() -> Result<()> {
    let device = Device::simulator()?;
    let sensors = device.start_with::<Sensors>(Options::new().stack_size(32 * 1024))?;
    assert_eq!([sensors.claim()?, sensors.claim()?], [2, 0]);
    Ok(())
}

#[derive(State)]
struct Model {
    weights: OnChip<f32>,
}

#[dwell_gpu::service(lanes = 64)]
impl Model {
    fn init(_: &mut Block) -> Self {
        Self { weights: OnChip::default() }
    }

    pub fn load(&mut self, block: &mut Block, weights: Slice<f32>) {
        block.free(&mut self.weights);
        self.weights = block.alloc(weights.len(), |i| weights[i]);
    }

    pub fn sum_rows(&mut self, block: &mut Block, mut sums: SliceMut<f32>, width: u32) {
        let rows = self.weights.rows(width);
        block.warps(&mut sums, |warp| {
            for r in warp.stride(rows.len()) {
                let parts = warp.each_lane(|lane, _| lane.stride(rows.width()).map(|c| rows[r][c]).sum::<f32>());
                let sum = warp.sum(&parts);
                warp.once(|sums| sums[r].set(sum));
            }
        });
    }

    pub fn multiply(
        &mut self,
        block: &mut Block,
        a: Slice<F16x8>,
        b: Slice<F16x8>,
        mut c: SliceMut<F32x4>,
        chunks: u32,
    ) {
        let (a, b) = (a.rows(chunks), b.rows(chunks));
        let across = b.len() / 16;
        block.warps(&mut c, |warp| {
            for tile in warp.stride(a.len() / 16 * across) {
                let (top, left) = (tile / across * 16, tile % across * 16);
                let mut sums = Accumulator::default();
                for chunk in (0..a.width()).step_by(4) {
                    warp.multiply(&warp.load_tile(a, top, chunk), &warp.load_tile(b, left, chunk), &mut sums);
                }
                warp.store_tile(&sums, |row, chunk, four, c| c.rows(4 * across)[top + row][left / 4 + chunk].set(four));
            }
        });
    }

    pub fn time_scaling(&mut self, block: &mut Block, by: f32) -> u64 {
        let start = block.now();
        block.update(&mut self.weights, |_, weight| weight * by);
        block.now() - start
    }
}

#[test]
fn a_loaded_table_is_scaled_and_summed_and_matrices_are_multiplied() -> Result<()> {
    let device = Device::simulator()?;
    let weights: [f32; 64] = std::array::from_fn(|i| i as f32);
    let model = device.start_with::<Model>(Options::new().spare_on_chip(size_of_val(&weights[..])))?;
    model.load(&device.upload(&weights)?)?;
    assert!(model.time_scaling(2.0)? > 0);
    let mut sums = device.zeroed(2)?;
    model.sum_rows(&mut sums, 32)?;
    assert_eq!(sums.to_vec()?, [992.0, 3040.0]);

    let [a, b] = [(16, 2.0), (32, 3.0)].map(|(rows, value)| device.upload(&vec![F16x8::from([value; 8]); 8 * rows]));
    let mut c = device.zeroed(16 * 8)?;
    model.multiply(&a?, &b?, &mut c, 8)?;
    assert_eq!(c.to_vec()?, [[384.0; 4].into(); 16 * 8]);
    Ok(())
}

#[derive(State)]
struct Pages {
    visits: OnChip<u32, 100>,
}

#[dwell_gpu::service(lanes = 64, workers = 2)]
impl Pages {
    fn init(block: &mut Block) -> Self {
        Self { visits: block.on_chip(|_| 0) }
    }

    #[keyed]
    pub fn visit(&mut self, block: &mut Block, page: u64) -> u32 {
        let place = (page / block.workers() as u64) as usize;
        block.once(&mut self.visits, |visits| visits.fetch_add(place, 1) + 1)
    }

    pub async fn total(_: Flow<'_, Self>, items: u32, price: Callback<'_, u32, u64>) -> u64 {
        let mut total = 0;
        for item in 0..items {
            total += price.call(item).await.unwrap_or(0);
        }
        total
    }
}

#[test]
fn each_worker_counts_its_own_keys_and_a_flow_asks_the_host() -> Result<()> {
    let pages = Device::simulator()?.start::<Pages>()?;
    assert_eq!([pages.visit(7)?, pages.visit(6)?, pages.visit(7)?], [1, 1, 2]);
    let prices = [5, 20, 100];
    let total = pages.total(3, |item| Ok(prices[item as usize]))?;
    assert_eq!(total, 125);
    Ok(())
}

#[derive(State)]
struct Halver;

#[dwell_gpu::service(lanes = 256, workers = all)]
impl Halver {
    fn init(_: &mut Block) -> Self {
        Self
    }

    #[child(max)]
    fn halve(block: &mut Block, part: Part, values: Cells<u32>) -> u32 {
        let own = part.of(values.len());
        block.for_each(own.len(), (), |i, ()| values.set(own.start + i, values.get(own.start + i) / 2));
        block.max(own.len(), |i| values.get(own.start + i))
    }

    pub async fn flatten(flow: Flow<'_, Self>, values: Cells<'_, u32>) {
        while flow.run(Self::child().halve(values)).await > 0 {}
    }
}

#[test]
fn a_flow_loops_until_its_child_says_so() -> Result<()> {
    let device = Device::simulator()?;
    let numbers = [9, 100, 3];
    let halver = device.start::<Halver>()?;
    let values = device.upload(&numbers)?.into_cells()?;
    halver.flatten(&values)?;
    assert_eq!(values.to_vec()?, [0; 3]);
    Ok(())
}

const N: usize = 96;

#[derive(State)]
pub struct Power {
    matrix: SharedBuffer<f32>,
    stages: Stages<f32, N, 4>,
    x: OnChip<f32, N>,
    own: OnChip<f32, N>,
}

#[dwell_gpu::service(lanes = 64, workers = all)]
impl Power {
    fn init(block: &mut Block) -> Self {
        let (x, own) = (block.on_chip(|_| 1.0), block.on_chip(|_| 0.0));
        Self { matrix: block.shared_buffer(), stages: block.stages(), x, own }
    }

    /// Gives back the old matrix, or the new one if the old is in use.
    pub fn load(&mut self, block: &mut Block, matrix: Kept<f32>) -> Kept<f32> {
        if self.matrix.is_in_use(block) { matrix } else { self.matrix.replace(block, matrix) }
    }

    #[team]
    pub fn normalise(&mut self, block: &mut Block, team: &mut Team, values: Cells<'_, f32>) -> f32 {
        let own = &values[team.share(values.len())];
        let part = block.sum(own.len(), |i| own[i].get());
        let total = team.sum(block, part);
        block.for_each(own.len(), (), |i, ()| own[i].set(own[i].get() / total));
        total
    }

    #[child(team)]
    fn multiply(&mut self, block: &mut Block, team: &mut Team, most: u32) -> [f32; 2] {
        let rows = team.share(N);
        let own_rows = self.matrix.read().slice(rows.start * N..rows.end * N);
        let pieces = (0..most).flat_map(|_| own_rows.pieces(N));
        self.stages.stream(block, pieces, |block, pipeline| {
            let (mut steps, mut largest) = (0, 0.0);
            while steps < most {
                for row in rows.clone() {
                    let weights = pipeline.next(block).unwrap_or_default();
                    let dot = block.sum(weights.len(), |i| weights[i] * self.x[i]);
                    block.once(&mut self.own, |own| own.set(row, dot));
                }
                team.all_gather(block, &mut self.x, |row, _| self.own[row]);
                largest = block.max(N, |i| self.x[i].abs());
                block.update(&mut self.x, |_, x| x / largest);
                steps += 1;
                if team.should_yield(block) {
                    break;
                }
            }
            [steps as f32, largest]
        })
    }

    pub async fn estimates(flow: Flow<'_, Self>, mut steps: u32, mut estimates: Sender<'_, f32>) {
        while steps > 0 {
            let [done, largest] = flow.run(Self::child().multiply(steps.min(10))).await;
            steps -= done as u32;
            estimates.send(largest).await;
        }
    }

    #[child(sum)]
    fn weigh(block: &mut Block, part: Part, layer: Layer<'_>) -> f32 {
        let own = part.of(layer.weights.len());
        block.sum(own.len(), |i| layer.weights[own.start + i] * layer.inputs.get(own.start + i) + layer.bias)
    }

    pub async fn weighted(flow: Flow<'_, Self>, weights: Slice<'_, f32>, inputs: Cells<'_, f32>) -> f32 {
        flow.run(Self::child().weigh(Layer { weights, inputs, bias: 1.0 })).await
    }
}

#[derive(Clone, Copy, Portable)]
struct Layer<'a> {
    weights: Slice<'a, f32>,
    inputs: Cells<'a, f32>,
    bias: f32,
}

#[test]
fn a_team_finds_the_largest_eigenvalue_and_streams_its_estimates() -> Result<()> {
    let device = Device::simulator()?;
    let power = device.start::<Power>()?;
    let values = device.upload(&[1.0, 3.0, 0.0, 4.0])?.into_cells()?;
    assert_eq!((power.normalise(&values)?, values.to_vec()?), (8.0, vec![0.125, 0.375, 0.0, 0.5]));
    assert_eq!(power.weighted(&device.upload(&[8.0; 4])?, &values)?, 12.0);

    // Each row is `0, 1, 2, ..`, so the one eigenvalue that is not 0 is their sum.
    let matrix = Vec::from_iter((0..N * N).map(|i| (i % N) as f32));
    power.load(device.upload(&matrix)?)?;
    for estimate in power.estimates(12)? {
        assert_eq!(estimate?, 4560.0);
    }
    assert!(power.estimates(12)?.count() >= 2);
    Ok(())
}

#[derive(State)]
struct Resident;

#[derive(bytemuck::Zeroable)]
struct Shared {
    asked: Flag,
    answered: Flag,
}

#[dwell_gpu::service(lanes = 32, raw = Shared)]
impl Resident {
    fn init(_: &mut Block) -> Self {
        Self
    }

    fn run(&mut self, block: &mut Block, shared: &Shared, lease: &Lease) {
        block.once((), |()| {
            while !lease.is_over() {
                shared.answered.set(shared.asked.get());
            }
        });
    }
}

#[test]
fn a_raw_kernel_echoes_a_flag() -> Result<()> {
    let resident = Device::simulator()?.start_with::<Resident>(Options::new().timeout(Duration::from_secs(30)))?;
    resident.shared().asked.set(7);
    assert_eq!(resident.wait_for(|shared| Some(shared.answered.get()).filter(|&answer| answer != 0))?, 7);
    Ok(())
}

#[expect(dead_code, reason = "it needs files and a GPU; the suite runs the same steps")]
fn modules_and_foreign_memory(device: &Device) -> Result<Buffer<u32>> {
    let module = Module::read("scores.dwell")?;
    let scores = device.start_with::<Scores>(Options::new().module(module))?;
    scores.upgrade(&Module::read("scores-2.dwell")?)?;

    let theirs = cust::memory::DeviceBuffer::from_slice(&[1u32, 2, 3])?;
    // SAFETY: the default stream always exists.
    unsafe { device.await_stream(0) }?;
    // SAFETY: the buffer owns the memory from here on.
    let ours: Buffer<u32> = unsafe { device.wrap(theirs.as_device_ptr().as_raw(), theirs.len(), theirs) }?;
    Ok(ours)
}

#[test]
fn replies_are_written_out_as_they_come() -> Result<()> {
    let scores = Device::simulator()?.start::<Scores>()?;
    let mut file = Vec::new();
    scores.map_chunks().scale([2.0, 0.5], |sums| sums.iter().try_for_each(|sum| writeln!(file, "{sum}")))??;
    assert_eq!(file, b"1047552\n523776\n");
    Ok(())
}

#[test]
fn a_service_is_shared_saved_and_restored() -> Result<()> {
    let device = Device::simulator()?;
    let folder = tempfile::tempdir()?;
    let [socket, file] = ["socket", "snapshot"].map(|name| folder.path().join(name));
    let owner = device.start_with::<Scores>(Options::new().share(&socket))?;

    let scores = dwell::attach::<Scores>(&socket)?;
    let total = scores.scale(2.0)?;
    let buffer = scores.device().mapped::<f32>(1024)?;
    assert_eq!(buffer.as_slice()?, [0.0; 1024]);

    let scores = owner;
    scores.snapshot(&file)?;
    let copy = device.start_with::<Scores>(Options::new().restore(&file))?;
    let scores = scores.restart_from(&file)?;
    assert_eq!([copy.scale(1.0)?, scores.scale(1.0)?], [total; 2]);
    Ok(())
}
