//! The log, the counters and the timeline.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use dwell::{Client, Options, Profile};
use dwell_gpu::Service;
use dwell_shared::journal::LogSite;
use dwell_shared::module::ModuleFile;
use dwell_tests::services::witness::Witness;
use serde_json::Value;
use tracing::Level;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::rig::{Rig, Test, assert_says, eventually, exclusive, leased, line_of};

pub const TESTS: &[Test] = crate::tests![
    lines_are_formatted_as_rust_would_while_the_service_runs,
    a_full_log_drops_lines_counts_them_and_holds_nothing_up,
    the_lines_before_a_panic_come_before_its_error,
    the_module_has_the_text_of_every_site,
    counters_give_requests_queue_depth_and_each_methods_time,
    a_timeline_has_calls_flows_children_and_hand_offs,
];

type Line = (Level, BTreeMap<&'static str, String>);

/// A subscriber that keeps its lines. It blocks while a test holds them.
#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<Line>>>);

impl<S: tracing::Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        let mut fields = BTreeMap::new();
        event.record(&mut |field: &tracing::field::Field, value: &dyn Debug| {
            fields.insert(field.name(), format!("{value:?}"));
        });
        self.0.lock().expect("nobody panics").push((*event.metadata().level(), fields));
    }
}

impl Lines {
    fn start(rig: &Rig, options: Options) -> Result<(Self, Client<Witness>)> {
        let lines = Self::default();
        let subscriber = tracing_subscriber::registry().with(lines.clone()).with(LevelFilter::DEBUG);
        Ok((lines, tracing::subscriber::with_default(subscriber, || rig.device.start_with::<Witness>(options))?))
    }

    fn all(&self) -> Vec<Line> {
        self.0.lock().expect("nobody panics").clone()
    }

    fn messages(&self) -> Vec<String> {
        self.all().into_iter().map(|(_, fields)| fields["message"].clone()).collect()
    }
}

fn lines_are_formatted_as_rust_would_while_the_service_runs(rig: &Rig) -> Result<()> {
    for options in [Options::new(), exclusive()] {
        let (lines, witness) = Lines::start(rig, options)?;
        let (small, big, real) = (-3i8, u64::MAX - 5, 0.1f32);
        witness.speak(small, big, real)?;
        eventually("the lines have come", || lines.all().len() == 5)?;
        // Only one lane's lines have an order.
        let mut all = lines.all();
        all.sort_by_key(|(_, fields)| fields["lane"].clone());
        let messages = Vec::from_iter(all.iter().map(|(_, fields)| fields["message"].clone()));
        let numbers =
            format!("{small} {small:#x} {big:>22} {big:b} {real:+.2} {real:e} {0:?} {0:05.1}", f64::from(real));
        assert_eq!(
            messages,
            ["no arguments, {braces}\nand two lines", &numbers, "true 'é' 3-----|", "item 0", "item 1"]
        );

        let (levels, fields): (Vec<_>, Vec<_>) = all.into_iter().unzip();
        assert_eq!(levels, [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG, Level::DEBUG]);
        let (item, line) = (&fields[4], line_of("witness", "item {i}").to_string());
        assert_eq!([&item["service"], &item["line"], &item["block"]], ["\"Witness\"", &line, "0"]);
        assert!(item["file"].contains("witness.rs") && item["message"] == format!("item {}", item["lane"]));
    }
    Ok(())
}

fn a_full_log_drops_lines_counts_them_and_holds_nothing_up(rig: &Rig) -> Result<()> {
    let (lines, witness) = Lines::start(rig, leased(500))?;
    let blocked = lines.0.lock().expect("nobody panics");
    witness.flood(19_999)?;
    let leases = witness.stats().leases;
    eventually("hand-offs go on", || witness.stats().leases > leases + 3)?;
    drop(blocked);

    let numbers =
        || Vec::from_iter(lines.messages().iter().filter_map(|line| line.strip_prefix("line ")?.parse().ok()));
    let lost = witness.stats().lost_log_lines;
    eventually("every line has come or been counted", || numbers().len() as u64 + lost == 20_000)?;
    let distinct: std::collections::BTreeSet<u32> = numbers().into_iter().collect();
    assert!(lost > 18_000 && distinct.len() == numbers().len());
    eventually("it has warned", || lines.messages().contains(&format!("the log has dropped {lost} lines so far")))?;
    witness.flood(0)?;
    eventually("the log works again", || numbers().len() == distinct.len() + 1)
}

fn the_lines_before_a_panic_come_before_its_error(rig: &Rig) -> Result<()> {
    let (lines, witness) = Lines::start(rig, Options::new())?;
    assert_says(witness.last_words(64), &["out of bounds"]);
    assert_eq!(lines.messages(), ["about to read 64"]);
    Ok(())
}

fn the_module_has_the_text_of_every_site(_: &Rig) -> Result<()> {
    for image in ModuleFile::decode(Witness::MODULE.expect("it has a build script"))?.images {
        let mut texts: Vec<_> = image.texts(LogSite::SYMBOL).flatten().collect();
        let mut linked = dwell_gpu::__private::LINKED_SITES.to_vec();
        texts.sort();
        linked.sort_unstable();
        assert!(texts == linked && texts.len() == 8, "{texts:?}");
    }
    Ok(())
}

fn counters_give_requests_queue_depth_and_each_methods_time(rig: &Rig) -> Result<()> {
    for profile in [Profile::Off, Profile::Times] {
        let witness = rig.device.start_with::<Witness>(leased(500).profile(profile))?;
        witness.pause()?;
        let tickets = [(); 5].map(|()| witness.request().spin(2000).submit());
        assert_eq!((witness.stats().requests, witness.stats().queued), (5, 5));
        witness.resume()?;
        tickets.into_iter().try_for_each(|ticket| ticket?.wait())?;
        witness.clone().map().halve_in_lane(0..100u64)?;
        witness.flood(0)?;
        witness.stop()?;
        eventually("it has left", || !witness.stats().resident)?;
        assert_eq!((witness.stats().requests, witness.stats().queued), (106, 0));

        let used = Vec::from_iter(witness.method_times().into_iter().filter(|times| times.requests > 0));
        let counts = Vec::from_iter(used.iter().map(|times| (times.method, times.requests)));
        if profile == Profile::Off {
            assert_eq!(counts, []);
            continue;
        }
        assert_eq!(counts, [("halve_in_lane", 100), ("flood", 1), ("spin", 5)]);
        assert!(used[1].time > Duration::ZERO && (10..20_000).contains(&used[2].time.as_millis()), "{used:?}");
    }
    Ok(())
}

fn a_timeline_has_calls_flows_children_and_hand_offs(rig: &Rig) -> Result<()> {
    let witness = rig.device.start_with::<Witness>(leased(300).profile(Profile::Timeline))?;
    let mut json = Vec::new();
    (0..10).try_for_each(|_| witness.spin(400).and(witness.flood(0)))?;
    witness.stop()?;
    eventually("it has left", || !witness.stats().resident)?;
    witness.write_timeline(&mut json)?;

    let trace: Value = serde_json::from_slice(&json)?;
    let spans = |name: &str| {
        let events = trace["traceEvents"].as_array().into_iter().flatten().filter(|event| event["name"] == name);
        let times = events.map(|event| ["ts", "dur"].map(|key| event[key].as_f64().unwrap_or(f64::NAN)));
        Vec::from_iter(times.map(|[start, length]| start..start + length))
    };
    let [calls, flows, children, hand_offs] = ["spin", "flood", "chatter", "hand-off"].map(spans);
    assert_eq!([&calls, &flows, &children].map(Vec::len), [10; 3]);
    assert_eq!((hand_offs.len() as u64 + 1, &trace["otherData"]["lost_spans"]), (witness.stats().leases, &0.into()));
    for ((call, flow), child) in calls.iter().zip(&flows).zip(&children) {
        let in_order = [call.start + 399.0, call.end, flow.start, child.start, child.end, flow.end + 1e-6].is_sorted();
        assert!(in_order, "{call:?} {flow:?} {child:?}");
    }
    assert_says(witness.write_timeline(&mut [0; 10][..]), &["cannot write the timeline"]);
    Ok(())
}
