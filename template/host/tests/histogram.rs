//! Runs on the GPU if there is one, and otherwise on the simulator.

use gpu::Histogram;

#[test]
fn counts_outlast_a_call_and_children_cover_the_text() -> dwell::Result<()> {
    let device = dwell::Device::best()?;
    let histogram = device.start::<Histogram>()?;

    histogram.record(b"aab")?;
    let summary = histogram.record(b"bc")?;
    assert_eq!((summary.total, summary.distinct), (5, 3));

    assert_eq!(histogram.count(&device.upload(b"abcda")?, b'a')?, 2);
    Ok(())
}
