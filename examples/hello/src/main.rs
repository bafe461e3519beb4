//! Starts the service and calls it twice.

fn main() -> anyhow::Result<()> {
    let device = dwell::Device::best()?;
    let scores = device.start::<hello::Scores>()?;
    println!("running on {device}");
    println!("doubled, the scores sum to {}", scores.scale(2.0)?);
    println!("quartered, they sum to {}", scores.scale(0.25)?);
    Ok(())
}
