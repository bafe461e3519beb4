//! Times the twins on the GPU, and prints rows of bench.csv.

fn main() -> anyhow::Result<()> {
    let device = dwell::Device::best()?;
    anyhow::ensure!(!device.is_simulator(), "the twins need a GPU and nvcc");
    eprintln!("measuring on {device}");
    dwell_twins::timing::measure(&device, &mut |case, metric, value| println!("{case},{metric},{value:.3}"))
}
