//! Sends several requests before it waits for any reply.

use gpu::Histogram;

fn main() -> dwell::Result<()> {
    let device = dwell::Device::best()?;
    let histogram = device.start::<Histogram>()?;
    println!("running on {device}");

    let words = ["one", "two", "three"];
    let tickets = words.map(|word| histogram.request().record(word.as_bytes()).submit());
    for ticket in tickets {
        println!("{:?}", ticket?.wait()?);
    }
    Ok(())
}
