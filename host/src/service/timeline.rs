//! A service's spans, in the Trace Event Format that Perfetto opens.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, Write};

use dwell_shared::journal::TimelineSpan;

use super::description::Description;

/// The spans kept. Older ones make way.
const MOST: usize = 1 << 20;

/// Each span, with its start and its end.
#[derive(Clone, Default)]
pub struct Timeline(VecDeque<(TimelineSpan, [u64; 2])>);

impl Timeline {
    pub fn add(&mut self, [times @ .., span]: [u32; 5]) {
        if self.0.len() == MOST {
            self.0.pop_front();
        }
        self.0.push_back((bytemuck::cast(span), bytemuck::cast(times)));
    }

    /// Writes it as JSON. `lost` is how many spans found no room in their journal.
    pub fn write(self, service: &Description, lost: u64, to: impl Write) -> io::Result<()> {
        let Self(spans) = self;
        let mut to = io::BufWriter::new(to);
        let first = spans.iter().map(|(_, [start, _])| *start).min();
        let listing = service.latest_listing();
        // A module's names are identifiers, unless it is damaged.
        let plain = |name: &str| name.replace(|c: char| !c.is_alphanumeric(), "_");
        write!(to, r#"{{"displayTimeUnit":"ns","otherData":{{"lost_spans":{lost}}},"traceEvents":["#)?;
        write!(to, r#"{{"ph":"M","pid":1,"name":"process_name","args":{{"name":"{}"}}}}"#, plain(&listing.name))?;
        let mut named = BTreeSet::new();
        for (span, [start, end]) in spans {
            let (tid, track) = track(span);
            let number = usize::from(span.number);
            if named.insert(tid) {
                write!(to, r#",{{"ph":"M","pid":1,"tid":{tid},"name":"thread_name","args":{{"name":"{track}"}}}}"#)?;
            }
            let (category, name) = match span.kind {
                TimelineSpan::HANDLER => ("call", service.method_name(number).into()),
                TimelineSpan::FLOW => ("flow", service.method_name(number).into()),
                TimelineSpan::CHILD => ("child", plain(listing.children.get(number).map_or("child", String::as_str))),
                _ => ("hand-off", "hand-off".into()),
            };
            let [ts, dur] = [start - first.unwrap_or(start), end.saturating_sub(start)].map(|ns| ns as f64 / 1e3);
            writeln!(
                to,
                r#",{{"ph":"X","pid":1,"tid":{tid},"cat":"{category}","name":"{name}","ts":{ts},"dur":{dur}}}"#
            )?;
        }
        writeln!(to, "]}}")?;
        to.flush()
    }
}

/// The track's number and name. Handlers take turns, so they share one.
fn track(TimelineSpan { kind, track, .. }: TimelineSpan) -> (u32, String) {
    match kind {
        TimelineSpan::FLOW => (100 + u32::from(track), format!("flow {track}")),
        TimelineSpan::CHILD => (200 + u32::from(track), format!("child {track}")),
        _ => (1, "supervisor".into()),
    }
}
