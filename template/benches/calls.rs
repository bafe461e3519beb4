//! Times a call, and a call that launches a child.

use criterion::Criterion;
use gpu::Histogram;

fn main() -> dwell::Result<()> {
    let device = dwell::Device::best()?;
    let histogram = device.start::<Histogram>()?;
    let text = device.upload(&[7; 4096])?;

    let mut criterion = Criterion::default().configure_from_args();
    // The group has the device's name, since the simulator's times say nothing about a GPU.
    let mut group = criterion.benchmark_group(device.to_string());
    group.bench_function("record", |b| b.iter(|| histogram.record(b"hello").unwrap()));
    group.bench_function("count", |b| b.iter(|| histogram.count(&text, 7).unwrap()));
    group.finish();
    criterion.final_summary();
    Ok(())
}
