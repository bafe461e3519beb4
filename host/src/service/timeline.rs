//! A service's spans, in the Trace Event Format that Perfetto opens.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, Write};

use dwell_shared::journal::Span;

use super::Core;

/// The spans kept. Older ones make way.
const MOST: usize = 1 << 20;

/// Each span, with its start and its end.
#[derive(Clone, Default)]
pub struct Timeline(VecDeque<(Span, [u64; 2])>);

impl Timeline {
    pub fn add(&mut self, [times @ .., span]: [u32; 5]) {
        if self.0.len() == MOST {
            self.0.pop_front();
        }
        self.0.push_back((bytemuck::cast(span), bytemuck::cast(times)));
    }
}

/// The track's number and name. Handlers take turns, so they share one.
fn track(Span { kind, track, .. }: Span) -> (u32, String) {
    match kind {
        Span::FLOW => (100 + u32::from(track), format!("flow {track}")),
        Span::CHILD => (200 + u32::from(track), format!("child {track}")),
        _ => (1, "supervisor".into()),
    }
}

impl Core {
    pub fn write_timeline(&self, to: impl Write) -> io::Result<()> {
        self.read_spans();
        let (Timeline(spans), mut to) = (self.scribe.timeline.lock().clone(), io::BufWriter::new(to));
        let (first, listing) = (spans.iter().map(|(_, [start, _])| *start).min(), self.current.lock().1.clone());
        let lost = self.mailbox.lines_lost(dwell_shared::journal::SPANS);
        // A module's names are identifiers, unless it is damaged.
        let plain = |name: &str| name.replace(|c: char| !c.is_alphanumeric(), "_");
        write!(to, r#"{{"displayTimeUnit":"ns","otherData":{{"lost_spans":{lost}}},"traceEvents":["#)?;
        write!(to, r#"{{"ph":"M","pid":1,"name":"process_name","args":{{"name":"{}"}}}}"#, plain(&listing.name))?;
        let mut named = BTreeSet::new();
        for (span, [start, end]) in spans {
            let ((tid, track), number) = (track(span), span.number.into());
            if named.insert(tid) {
                write!(to, r#",{{"ph":"M","pid":1,"tid":{tid},"name":"thread_name","args":{{"name":"{track}"}}}}"#)?;
            }
            let (category, name) = match span.kind {
                Span::HANDLER => ("call", self.method_name(number).into()),
                Span::FLOW => ("flow", self.method_name(number).into()),
                Span::CHILD => ("child", plain(listing.child(number).unwrap_or("child"))),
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
