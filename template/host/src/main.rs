//! Starts the service and calls it.

use gpu::Histogram;

fn main() -> dwell::Result<()> {
    let device = dwell::Device::best()?;
    let histogram = device.start::<Histogram>()?;
    println!("running on {device}");

    histogram.record(b"hello, ")?;
    println!("{:?}", histogram.record(b"world")?);

    let text = device.upload(&b"banana".repeat(1000))?;
    println!("the text has {} of `a`", histogram.count(&text, b'a')?);
    Ok(())
}
