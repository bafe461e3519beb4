//! The list of the cases that this program measures itself.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use dwell::{Device, Options, Profile, Residency};
use dwell_tests::foreign::HAZARDS;
use solve::Matrix;

use crate::generating::{self, LLAMA_1B, SMOL_135M};
use crate::setting::{Part, Setting, Skipped};
use crate::timing::{Sampler, Tally, back_to_back, spaced};
use crate::{attached, buffers, calls, cpu, flows, jobs, leases, throughput};

/// The longest wait before a call in a spaced case, as in the baselines, and the wait between an LSTM's steps.
const GAP: Duration = Duration::from_micros(20);

/// Starts a case's service.
type Start<'a> = Box<dyn Fn(&Device) -> Result<Sampler> + 'a>;

/// One measurement.
pub struct Case<'a> {
    /// Its name in bench.csv.
    pub name: String,
    /// The rounds of a published run, which follow a tenth as many to warm up.
    pub rounds: u32,
    /// It fails with [`Skipped`] where the case cannot run.
    pub start: Start<'a>,
}

impl Case<'_> {
    /// Starts it, warms it up, and measures so many rounds.
    pub fn measure(&self, device: &Device, rounds: u32) -> Result<Tally> {
        let mut sampler = (self.start)(device)?;
        let mut tally = Tally::default();
        if rounds >= 10 {
            sampler(rounds / 10, &mut Tally::default())?;
        }
        sampler(rounds, &mut tally).map(|()| tally)
    }
}

fn case<'a>(name: impl Into<String>, rounds: u32, start: impl Fn(&Device) -> Result<Sampler> + 'a) -> Case<'a> {
    Case { name: name.into(), rounds, start: Box::new(start) }
}

/// The cases of a part.
pub fn of(setting: &Setting, part: Part) -> Vec<Case<'_>> {
    match part {
        Part::Calls => calls().into_iter().chain(rates(setting)).collect(),
        Part::Flows => flows(setting),
        Part::Jobs => jobs(setting),
        Part::Generate => generate(),
        Part::Leases => leases(setting),
        Part::Twins | Part::Python => Vec::new(),
    }
}

fn calls() -> Vec<Case<'static>> {
    let ping = |name, options: Options, idle| {
        case(name, 200_000, move |device| calls::ping(device, options.clone(), idle).map(back_to_back))
    };
    let mut cases = vec![
        case("call_spaced", 50_000, |device| {
            Ok(spaced(|| GAP.mul_f64(fastrand::f64()), calls::ping(device, Options::new(), 0)?))
        }),
        ping("call", Options::new(), 0),
        ping("call_exclusive", Options::new().residency(Residency::Exclusive), 0),
        ping("call_63_idle", Options::new(), 63),
        ping("call_timed", Options::new().profile(Profile::Times), 0),
        ping("call_on_timeline", Options::new().profile(Profile::Timeline), 0),
        case("attached_call", 200_000, |device| attached::calls(device, 1)),
        case("attached_processes_8", 50_000, |device| attached::calls(device, 8)),
        case("echo_2048", 5000, |device| calls::echo(device).map(back_to_back)),
        case("wake", 100, calls::wake),
    ];
    cases.extend([0, 32, 128, 512, 2048, 8 << 10, 64 << 10, 1 << 20].map(|bytes| {
        case(format!("payload_{bytes}"), 5000, move |device| calls::payload(device, bytes).map(back_to_back))
    }));
    cases
}

fn rates(setting: &Setting) -> Vec<Case<'_>> {
    let chunk = setting.size(1 << 18) as u32;
    let mut cases = vec![
        case("stream", 256, move |device| throughput::stream(device, 1, chunk)),
        case("stream_chunks", 256, move |device| throughput::stream_chunks(device, chunk)),
        case("stream_tickets", 16, move |device| throughput::stream_tickets(device, chunk)),
        case("keyed_threads_8", 10_000, |device| throughput::keyed_calls(device, 8)),
    ];
    for threads in [1, 2, 4, 8] {
        cases.push(case(format!("stream_threads_{threads}"), 64, move |device| {
            throughput::stream(device, threads, chunk)
        }));
        cases.push(case(format!("call_threads_{threads}"), 50_000, move |device| throughput::calls(device, threads)));
    }
    cases
}

fn flows(setting: &Setting) -> Vec<Case<'_>> {
    let steps = setting.size(2000) as u32;
    vec![
        case("callback", 100_000, flows::callback),
        case("fork_join", 20_000, flows::fork_join),
        case("fork_join_on_chip", 20_000, flows::fork_join_on_chip),
        case("loop_turn", 50, move |device| flows::loop_turn(device, steps)),
        case("chain_step", 50, move |device| flows::chain_step(device, steps)),
        case("team_sync", 50, move |device| flows::team_step(device, |squad, steps| squad.syncs(steps), steps)),
        case("team_sum", 50, move |device| flows::team_step(device, |squad, steps| squad.sums(steps), steps)),
        case("team_gather", 50, move |device| flows::team_step(device, |squad, steps| squad.gathers(steps), steps)),
        case("team_call", 20_000, |device| flows::team_call(device, |squad, value| squad.total(value))),
        case("team_call_combined", 20_000, |device| {
            flows::team_call(device, |squad, value| squad.total_for_caller(value))
        }),
        case("child_grid", 20_000, |device| flows::child_grid(device, setting.size(131))),
        case("bulk", 10, |device| flows::bulk(device, setting.size(256 << 20))),
    ]
}

fn jobs(setting: &Setting) -> Vec<Case<'_>> {
    let digits = || jobs::digits(&setting.root.join("examples/search/data"));
    let images = |rows| jobs::images(setting.size(rows));
    let lstm = |name, options: Options| {
        case(name, 50_000, move |device| Ok(spaced(|| GAP, jobs::lstm(device, options.clone())?)))
    };
    let side = if setting.device.is_simulator() { 8 } else { 256 };
    let mut cases = vec![
        case("search_digits", 200_000, move |device| jobs::search(device, &digits()?).map(back_to_back)),
        case("search_fashion", 10_000, move |device| jobs::search(device, &images(60_000)?).map(back_to_back)),
        case("search_fashion_10x", 1000, move |device| jobs::search(device, &images(600_000)?).map(back_to_back)),
        lstm("lstm_step", Options::new()),
        lstm("lstm_exclusive", Options::new().residency(Residency::Exclusive)),
        case("lstm_back_to_back", 50_000, |device| jobs::lstm(device, Options::new()).map(back_to_back)),
        case("solve_iteration", 30, move |device| flows::solve_iteration(device, Matrix::poisson(side)?)),
        case("cpu_search_digits", 10_000, move |_| cpu::search(digits()?, 1)),
        case("cpu_search_fashion", 500, move |_| cpu::search(images(60_000)?, cpu::cores())),
        case("cpu_lstm_step", 10_000, |_| Ok(cpu::lstm_spaced(jobs::model(), GAP))),
        case("cpu_lstm_back_to_back", 10_000, |_| Ok(cpu::lstm_back_to_back(jobs::model()))),
        case("cpu_cg_iteration", 3, move |_| Ok(cpu::conjugate_gradient(Matrix::poisson(side)?))),
    ];
    let solve = |file: PathBuf| {
        let name = format!("solve_{}", file.file_stem().unwrap_or_default().display());
        case(name, 30, move |device| flows::solve_iteration(device, Matrix::read(&file)?))
    };
    match setting.matrices() {
        Ok(files) => cases.extend(files.into_iter().map(solve)),
        Err(Skipped(why)) => cases.push(case("solve_MATRIX", 0, move |_| Err(Skipped(why.clone()).into()))),
    }
    cases
}

fn generate() -> Vec<Case<'static>> {
    vec![
        case("generate_1b", 5, |device| generating::tokens(device, LLAMA_1B, 256)),
        case("generate_135m", 5, |device| generating::tokens(device, SMOL_135M, 256)),
        case("generate_1b_at_4096", 1, |device| generating::tokens(device, LLAMA_1B, 4096)),
        case("generate_135m_at_4096", 1, |device| generating::tokens(device, SMOL_135M, 4096)),
        case("generate_beside_free", 20, |device| generating::free_beside(device, LLAMA_1B)),
    ]
}

fn leases(setting: &Setting) -> Vec<Case<'_>> {
    let mut cases = vec![
        case("handoff_empty", 500, leases::handoff_empty),
        case("handoff_220k", 500, leases::handoff_220k),
        case("upload_drop_alone", 2000, |device| Ok(buffers::upload_drop_alone(device))),
        case("upload_drop", 2000, buffers::upload_drop),
        case("buffer_write_64m", 20, |device| buffers::write_large(device, setting.size(64 << 20))),
        case("buffer_read_64m", 20, |device| buffers::read_large(device, setting.size(64 << 20))),
        case("keeper", 400, leases::keeper_load),
    ];
    cases.extend(
        HAZARDS.iter().map(|hazard| case(leases::case_name(hazard), 1, |device| leases::hazard(device, hazard.name))),
    );
    cases
}
