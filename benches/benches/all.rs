//! `cargo bench`: every case under criterion, then the baselines whose tools this machine has, and a table of ratios.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use criterion::{Criterion, SamplingMode};
use dwell::Device;
use dwell_benches::cases::Case;
use dwell_benches::run::Run;
use dwell_benches::setting::{Part, Setting};
use dwell_benches::timing::Tally;

const SAMPLES: usize = 10;

fn main() -> Result<()> {
    if dwell_benches::attached::call_if_copy()? {
        return Ok(());
    }
    let (root, programs) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), tempfile::tempdir()?);
    let setting = Setting { device: Device::best()?, root, programs: programs.path().into() };
    let heading = match setting.device.is_simulator() {
        true => {
            "NO GPU IS IN USE: these are timings of the simulator, at small sizes, and say nothing about a GPU.".into()
        }
        false => format!("These are timings of {}.", setting.device),
    };
    println!("{heading}");
    let criterion = Criterion::default().sample_size(SAMPLES).nresamples(10_000);
    let criterion = criterion.warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(1));
    let mut criterion = criterion.configure_from_args();

    let mut run = Run::default();
    // A filter can leave cases out. The programs of a part run if none was, or if one of that part was not.
    let mut is_filtered = false;
    let mut measured_parts = Vec::new();
    for &part in Part::value_variants() {
        run.add_cases(&setting, part, |case| {
            let tally = sample(&mut criterion, &setting.device, case)?;
            is_filtered |= tally.is_none();
            measured_parts.extend(tally.as_ref().map(|_| part));
            Ok(tally)
        });
    }
    criterion.final_summary();
    for &part in Part::value_variants().iter().filter(|part| !is_filtered || measured_parts.contains(part)) {
        run.add_programs(&setting, part);
    }
    println!("\n{heading} Less than 1 is faster than the baseline.\n\n{}", run.figures.ratios());
    run.finish()
}

/// Has criterion sample a case, unless its filter leaves that out. It gives what was measured after the warm-up.
fn sample(criterion: &mut Criterion, device: &Device, case: &Case<'_>) -> Result<Option<Tally>> {
    let mut sampler = None;
    let mut tallies = VecDeque::new();
    // criterion has no way to give up on a benchmark, so an error unwinds through it.
    let give_up = |error: anyhow::Error| -> ! { resume_unwind(Box::new(error)) };
    let sampled = catch_unwind(AssertUnwindSafe(|| {
        let mut group = criterion.benchmark_group(if device.is_simulator() { "simulator" } else { "gpu" });
        group.sampling_mode(SamplingMode::Flat).bench_function(&case.name, |bencher| {
            let sampler = sampler.get_or_insert_with(|| (case.start)(device).unwrap_or_else(|error| give_up(error)));
            bencher.iter_custom(|rounds| {
                let mut tally = Tally::default();
                sampler(rounds.try_into().unwrap_or(u32::MAX), &mut tally).unwrap_or_else(|error| give_up(error));
                tallies.truncate(SAMPLES - 1);
                tallies.push_front_mut(tally).took
            });
        });
    }));
    sampled.map_err(|payload| *payload.downcast::<anyhow::Error>().unwrap_or_else(|panic| resume_unwind(panic)))?;
    let mut all = tallies.pop_front();
    if let Some(all) = &mut all {
        tallies.into_iter().for_each(|tally| all.absorb(tally));
        let shown =
            all.figures().filter(|(metric, _)| !metric.starts_with('p') || ["p50_us", "p99_us"].contains(&&**metric));
        println!(
            "{:24}{}\n",
            "",
            Vec::from_iter(shown.map(|(metric, value)| format!("{metric} {value:.2}"))).join(", ")
        );
    }
    Ok(all)
}
