//! Random sequences of requests and controls, against a simple model. Each accepted request ends in
//! exactly one reply or one error, and its mark on the device agrees with that.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use dwell::{Cells, Client, Error, Module, Ticket};
use dwell_tests::services::tally::{NextTally, Tally};
use proptest::prelude::*;

use crate::rig::{Rig, Test, eventually, exclusive, leased, property};

pub const TESTS: &[Test] = crate::tests![soak_sequences_end_each_request_in_one_reply_or_one_error];

const LONGEST: usize = 40;

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Call,
    Submit { client: usize },
    Expiring { microseconds: u64 },
    Flow { cancelled: bool },
    Collect,
    Pause,
    Resume,
    Upgrade,
    Panic,
    Stop,
    Restart,
}

pub fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        4 => Just(Step::Call),
        10 => (0..2usize).prop_map(|client| Step::Submit { client }),
        3 => (0..300u64).prop_map(|microseconds| Step::Expiring { microseconds }),
        4 => any::<bool>().prop_map(|cancelled| Step::Flow { cancelled }),
        9 => prop::sample::select(&[Step::Collect, Step::Pause, Step::Resume, Step::Upgrade, Step::Restart][..]),
        2 => prop::sample::select(&[Step::Panic, Step::Stop][..]),
    ];
    prop::collection::vec(step, 1..=LONGEST)
}

type Submitted = dwell::Result<Ticket<[u32; 2]>>;

/// One run of the service, and what must be true of it.
struct Model {
    clients: [Client<Tally>; 2],
    marks: Cells<u32>,
    paused: bool,
    /// Whether it has been stopped, or sent a panic.
    doomed: bool,
    version: u32,
    pending: Vec<(Step, usize, Submitted)>,
    /// The counts in the replies to each client.
    counts: [Vec<u32>; 2],
    /// The fewest and the most marks that each request may have left.
    expected: Vec<[u32; 2]>,
}

impl Model {
    fn new(rig: &Rig, first: Client<Tally>, version: u32) -> Result<Self> {
        let clients = [first.clone(), first];
        let marks = rig.cells(LONGEST)?;
        let (pending, counts, expected) = Default::default();
        Ok(Self { clients, marks, paused: false, doomed: false, version, pending, counts, expected })
    }

    fn submit(&mut self, step: Step) {
        let request = self.expected.len();
        let client = if let Step::Submit { client } = step { client } else { 0 };
        let requests = self.clients[client].request();
        let marks = &self.marks;
        let mark = || requests.mark(marks, request as u32, matches!(step, Step::Panic).into());
        let ticket = match step {
            Step::Flow { .. } => requests.mark_in_child(marks, request as u32).submit(),
            Step::Expiring { microseconds } => mark().expire_after(Duration::from_micros(microseconds)).submit(),
            _ => mark().submit(),
        };
        if let (Step::Flow { cancelled: true }, Ok(ticket)) = (step, &ticket) {
            ticket.cancel();
        }
        self.expected.push([0, 1]);
        self.pending.push((step, request, ticket));
    }

    fn note(&mut self, step: Step, request: usize, outcome: dwell::Result<[u32; 2]>) -> Result<()> {
        self.expected[request] = match (step, outcome) {
            (Step::Panic, Ok(_)) => bail!("a handler that panicked has replied"),
            (Step::Flow { .. }, Ok(_)) => [1, 1],
            (_, Ok([count, _])) => {
                self.counts[if let Step::Submit { client } = step { client } else { 0 }].push(count);
                [1, 1]
            }
            (Step::Expiring { .. }, Err(Error::Expired { .. })) => [0, 0],
            (Step::Flow { cancelled: true }, Err(Error::Cancelled { .. })) => [0, 1],
            (_, Err(error @ (Error::Stopped { .. } | Error::Panicked(_)))) if self.doomed => {
                [0, (!error.never_ran()).into()]
            }
            (_, Err(error)) => bail!("request {request}, {step:?}, failed: {error}"),
        };
        Ok(())
    }

    fn control(&self, outcome: dwell::Result<()>) -> Result<bool> {
        match outcome {
            Err(Error::Stopped { .. } | Error::Panicked(_)) if self.doomed => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }

    fn collect(&mut self) -> Result<()> {
        let mut pending = std::mem::take(&mut self.pending).into_iter();
        pending.try_for_each(|(step, request, ticket)| self.note(step, request, ticket.and_then(Ticket::wait)))
    }

    fn take(&mut self, step: Step) -> Result<()> {
        let has_flows = self.pending.iter().any(|(step, ..)| matches!(step, Step::Flow { .. }));
        let waits = matches!(step, Step::Call | Step::Collect | Step::Resume)
            || has_flows && matches!(step, Step::Upgrade | Step::Flow { .. });
        if waits && std::mem::take(&mut self.paused) {
            self.control(self.clients[0].resume())?;
        }
        self.doomed |= matches!(step, Step::Panic | Step::Stop | Step::Restart);
        match step {
            Step::Call => {
                let request = self.expected.len();
                let outcome = self.clients[0].mark(&self.marks, self.expected.len() as u32, 0);
                ensure!(self.doomed || outcome.as_ref().is_ok_and(|reply| reply[1] == self.version), "{outcome:?}");
                self.expected.push([0, 1]);
                self.collect()?;
                self.note(step, request, outcome)?;
            }
            Step::Collect => self.collect()?,
            Step::Pause => self.paused = self.control(self.clients[1].pause())?,
            Step::Upgrade => {
                let next = [Module::of::<NextTally>(), Module::of::<Tally>()];
                self.version ^= u32::from(self.control(self.clients[1].upgrade(&next[self.version as usize]))?);
            }
            Step::Stop | Step::Restart => self.control(self.clients[1].stop()).map(drop)?,
            Step::Resume => {}
            _ => self.submit(step),
        }
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        self.take(Step::Stop).and_then(|()| self.collect())?;
        eventually("it has left", || !self.clients[0].stats().resident)?;
        let marks = self.marks.to_vec()?;
        let agrees = self.expected.iter().zip(&marks).all(|([fewest, most], marks)| (fewest..=most).contains(&marks));
        ensure!(agrees, "the marks are {marks:?}, and should be within {:?}", self.expected);
        let mut all = self.counts.concat();
        all.sort_unstable();
        let in_order = self.counts.iter().all(|counts| counts.is_sorted());
        ensure!(
            in_order && all.iter().zip(1..).all(|(&count, next)| count == next),
            "the counts are {:?}",
            self.counts
        );
        Ok(())
    }
}

/// Plays a sequence, and gives the number of its requests.
pub fn play(rig: &Rig, lease: Option<u64>, steps: &[Step]) -> Result<usize> {
    let mut model = Model::new(rig, rig.device.start_with::<Tally>(lease.map_or_else(exclusive, leased))?, 0)?;
    let mut requests = 0;
    for &step in steps {
        model.take(step)?;
        if let Step::Restart = step {
            model.check()?;
            requests += model.expected.len();
            model = Model::new(rig, model.clients[0].restart()?, model.version)?;
        }
    }
    model.check().map(|()| requests + model.expected.len())
}

fn soak_sequences_end_each_request_in_one_reply_or_one_error(rig: &Rig) -> Result<()> {
    let cases = rig.rounds(120, 1000) as u32;
    property(cases, (prop::option::of(20..2000u64), steps()), |(lease, steps)| play(rig, lease, &steps).map(drop))?;
    rig.report(format_args!("{cases} random sequences agreed with the model"));
    Ok(())
}
