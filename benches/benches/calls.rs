//! `cargo bench`: a stream under criterion, and each call case with the percentiles of its individual calls.

use std::path::Path;
use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput};
use dwell::Device;
use dwell_benches::{calls::CASES, throughput, timing::Times};
use dwell_tests::services::timed::Wide;

fn main() -> anyhow::Result<()> {
    let device = Device::best()?;
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/search/data");
    if device.is_simulator() {
        println!("NO GPU IS IN USE: these are timings of the simulator, and say nothing about a GPU.");
    } else {
        println!("Timing {device}.");
    }
    let criterion =
        Criterion::default().warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(2));
    let mut criterion = criterion.configure_from_args();
    let mut group = criterion.benchmark_group(if device.is_simulator() { "simulator" } else { "gpu" });
    for (name, start) in CASES {
        let mut call = start(&device, &data)?;
        let mut times = None::<Times>;
        group.bench_function(name, |bencher| {
            let times = times.get_or_insert_default();
            let mut timed_call = || {
                let start = Instant::now();
                call().expect("the call succeeds");
                let took = start.elapsed();
                times.record(took);
                took
            };
            bencher.iter_custom(|rounds| (0..rounds).map(|_| timed_call()).sum());
        });
        if let Some([p50, p99, p999]) = times.map(|times| [0.5, 0.99, 0.999].map(|at| times.quantile(at))) {
            println!("{:24}calls:  p50 {p50:.2} µs, p99 {p99:.2} µs, p99.9 {p999:.2} µs\n", "");
        }
    }
    let wide = device.start::<Wide>()?;
    group.throughput(Throughput::Elements(throughput::CHUNK.into()));
    group.bench_function("stream", |bencher| bencher.iter(|| throughput::stream_chunk(&wide, 0).expect("it succeeds")));
    group.finish();
    criterion.final_summary();
    Ok(())
}
