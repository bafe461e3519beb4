//! Measures every case on the GPU.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use dwell::{Device, Options, Residency};
use dwell_benches::{buffers, calls, cpu, flows, jobs, leases, throughput, timing::Times};
use dwell_tests::foreign::{Driver, HAZARDS};
use dwell_tests::services::ledger::{FULL_BYTES, Ledger};

const ROUNDS: u32 = 200_000;
const HANDOFFS: u64 = 500;
/// The longest wait before a call in the spaced case, as in `floors.cu`, and the wait between an LSTM's steps.
const GAP: Duration = Duration::from_micros(20);

/// Prints dwell's rows of bench.csv: case,metric,value.
#[derive(Parser)]
struct Arguments {
    /// The folder with the digits
    data: PathBuf,
    /// Measure only the cases whose names contain this
    #[arg(default_value = "")]
    filter: String,
}

fn main() -> Result<()> {
    let Arguments { data, filter } = Arguments::parse();
    let device = Device::best()?;
    ensure!(!device.is_simulator(), "the report needs a GPU; `cargo bench` can time the simulator");
    eprintln!("measuring on {device}");
    let row = |case: &str, metric: &str, value: f64| println!("{case},{metric},{value:.3}");
    let timed = |case: &str, times: &dyn Fn() -> Result<Times>| {
        if case.contains(&filter) {
            times()?.percentiles().for_each(|(metric, value)| row(case, &metric, value));
        }
        anyhow::Ok(())
    };

    for (case, start) in calls::CASES {
        timed(case, &|| Times::of(ROUNDS, start(&device, &data)?))?;
    }
    timed("call_spaced", &|| {
        Times::spaced(ROUNDS / 4, || GAP.mul_f64(fastrand::f64()), calls::ping(&device, Options::new(), 0)?)
    })?;
    for bytes in [0, 32, 128, 512, 2048, 8 << 10, 64 << 10, 1 << 20] {
        timed(&format!("payload_{bytes}"), &|| Times::of(ROUNDS / 40, throughput::payload(&device, bytes)?))?;
    }
    if "stream".contains(&filter) {
        row("stream", "ns_per_request", throughput::stream(&device, 1, 256)?);
        row("stream_tickets", "ns_per_request", throughput::stream_tickets(&device, 4_000_000)?);
    }
    for threads in [1, 2, 4, 8].into_iter().filter(|_| "threads".contains(&filter)) {
        row(&format!("stream_threads_{threads}"), "ns_per_request", throughput::stream(&device, threads, 64)?);
        let case = format!("call_threads_{threads}");
        let (ns, times) = throughput::calls(&device, threads, ROUNDS / 4)?;
        row(&case, "ns_per_request", ns);
        times.percentiles().for_each(|(metric, value)| row(&case, &metric, value));
    }
    if "keyed_threads_8".contains(&filter) {
        row("keyed_threads_8", "ns_per_request", throughput::keyed_calls(&device, 10_000)?);
    }
    for (case, rows, rounds) in [("search_fashion", 60_000, 10_000), ("search_fashion_10x", 600_000, 1000)] {
        timed(case, &|| Times::of(rounds, jobs::search(&device, &jobs::images(rows)?)?))?;
    }
    for (case, options) in
        [("lstm_step", Options::new()), ("lstm_exclusive", Options::new().residency(Residency::Exclusive))]
    {
        timed(case, &|| Times::spaced(ROUNDS / 4, || GAP, jobs::lstm(&device, options.clone())?))?;
    }
    timed("cpu_search_digits", &|| cpu::search(&jobs::digits(&data)?, 1, 10_000))?;
    timed("cpu_search_fashion", &|| cpu::search(&jobs::images(60_000)?, cpu::cores(), 500))?;
    timed("cpu_lstm_step", &|| Times::spaced(ROUNDS / 20, || GAP, cpu::lstm(jobs::model())))?;
    timed("cpu_cg_iteration", &|| cpu::conjugate_gradient(256))?;
    for (case, measure) in flows::CASES {
        timed(case, &|| measure(&device))?;
    }
    if "bulk".contains(&filter) {
        row("bulk", "ns_per_kib", flows::bulk(&device)?);
    }
    timed("handoff_empty", &|| leases::handoff_empty(&device, HANDOFFS))?;
    if device.spare_on_chip::<Ledger>() >= FULL_BYTES {
        timed("handoff_220k", &|| leases::handoff_220k(&device, HANDOFFS))?;
    } else {
        eprintln!("handoff_220k is left out, since {device} has less on-chip memory than that");
    }
    timed("upload_drop_alone", &|| buffers::upload_drop_alone(&device, 2000))?;
    timed("upload_drop", &|| buffers::upload_drop(&device, 2000))?;
    timed("buffer_write_64m", &|| buffers::write_large(&device, 20))?;
    timed("buffer_read_64m", &|| buffers::read_large(&device, 20))?;
    if "keeper".contains(&filter) {
        row("keeper", "core_percent", leases::keeper_load(&device, Duration::from_secs(4))?);
    }
    if "blocked_calls".contains(&filter) {
        let driver = Driver::open()?;
        let mut slowest = Duration::ZERO;
        for hazard in HAZARDS {
            let (took, longest_call) = leases::hazard(&device, &driver, hazard.name)?;
            let case = format!("hazard_{}", hazard.name.replace('-', "_"));
            row(&case, "ms", took.as_secs_f64() * 1e3);
            row(&case, "longest_call_ms", longest_call.as_secs_f64() * 1e3);
            slowest = if hazard.blocks { slowest.max(took) } else { slowest };
        }
        row("blocked_calls", "max_ms", slowest.as_secs_f64() * 1e3);
    }
    Ok(())
}
