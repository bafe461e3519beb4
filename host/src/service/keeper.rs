//! The keeper: a thread for each service that keeps its next lease queued.
//!
//! It sleeps on a timer and reads the mailbox. Waiting on a CUDA event instead would break a graph
//! capture elsewhere in the process.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use dwell_shared::mailbox::{Lease, MAX_CLIENTS};
use dwell_shared::steps;
use parking_lot::MutexGuard;

use super::core::{Control, Core};
use crate::device::Loaded;
use crate::{Error, Result, log};

/// The longest sleep while a lease is out, and how long none may end before the stream is checked.
/// A dead context writes no flag, and some platforms start a launch only when asked about it.
const WATCH: Duration = Duration::from_millis(10);

struct Keeper {
    core: Arc<Core>,
    /// All but the number.
    lease: Lease,
    /// Leases to have launched and not yet left.
    depth: u64,
    tick: Duration,
    park_after: Option<Duration>,
    /// The code of the leases that may not have ended.
    recent: VecDeque<Arc<Loaded>>,
    left: u64,
    bells: [u8; MAX_CLIENTS],
    active_at: Instant,
    watched_at: Instant,
}

pub fn spawn(core: &Arc<Core>, lease: Lease, park_after: Option<Duration>) -> Result<()> {
    let (length, (depth, park_after)) = (core.lease, if core.is_exclusive() { (1, None) } else { (2, park_after) });
    let mut keeper = Keeper {
        core: core.clone(),
        lease: Lease { length: length.as_nanos().try_into().unwrap_or(u64::MAX), ..lease },
        depth,
        tick: (length / 2).clamp(Duration::from_micros(10), WATCH),
        park_after,
        recent: VecDeque::new(),
        left: 0,
        bells: [0; MAX_CLIENTS],
        active_at: Instant::now(),
        watched_at: Instant::now(),
    };
    let thread = std::thread::Builder::new().name("dwell-keeper".into()).spawn(move || {
        let Err(why) = keeper.keep();
        keeper.retire(why);
    });
    thread.map(drop).map_err(Error::system("start the keeper's thread"))
}

/// Takes the replies that nobody is waiting for, which ends their loans and sends gathered requests on.
fn pump(core: &Core) {
    let busy = core.ports.iter().filter(|port| port.queued.load(Relaxed) > 0);
    busy.filter_map(|port| port.channel.try_lock()).for_each(|mut channel| channel.pump(core));
}

impl Keeper {
    /// Returns only with the reason why the service has ended.
    fn keep(&mut self) -> Result<std::convert::Infallible> {
        let core = self.core.clone();
        let mut control = core.control.lock();
        loop {
            core.check()?;
            MutexGuard::unlocked(&mut control, || {
                core.advance_clock(0);
                pump(&core);
                core.call_scribe();
            });
            self.observe(&mut control);
            let out = control.launched - self.left;
            if core.may_run(&control) && out < self.depth {
                self.launch(&mut control, out)?;
            } else if out == 0 && !control.paused && !core.has_receiver.load(Relaxed) {
                if core.ended.get().is_none() {
                    core.changed.wait(&mut control);
                }
            } else if control.progress_at.max(self.watched_at).elapsed() >= WATCH {
                MutexGuard::unlocked(&mut control, || core.berth.is_idle())?;
                self.watched_at = Instant::now();
            } else {
                // Off the device, somebody may still be waiting, who must hear if the context dies.
                core.changed.wait_for(&mut control, if out == 0 { WATCH } else { self.tick });
            }
        }
    }

    /// Notes hand-offs and calls, and parks the service once it has been quiet for long enough.
    fn observe(&mut self, control: &mut Control) {
        let (now, left, bells) = (Instant::now(), self.core.mailbox.left(), self.core.mailbox.bells());
        if std::mem::replace(&mut self.left, left) != left {
            control.progress_at = now;
        }
        let rung = std::mem::replace(&mut self.bells, bells) != bells;
        let (client, taken) = self.core.mailbox.serving();
        if control.taken.0 != (client, bytemuck::cast(taken)) {
            control.taken = ((client, bytemuck::cast(taken)), now);
        }
        let queues = || self.core.ports.iter().map(|port| &port.queued);
        if rung || control.wanted || queues().any(|queued| queued.load(Relaxed) > 0) {
            (self.active_at, control.parked) = (now, false);
        } else if !control.parked && self.park_after.is_some_and(|quiet| now - self.active_at >= quiet) {
            control.parked = steps::try_park(&self.core.parked, queues());
            control.parks += u64::from(control.parked);
        }
        self.core.publish(control);
    }

    fn launch(&mut self, control: &mut MutexGuard<'_, Control>, out: u64) -> Result<()> {
        let code = control.code.clone().expect("only `retire` takes the code");
        let lease = Lease { number: control.launched, watch: self.lease.watch | log::wanted_level(), ..self.lease };
        (control.launched, control.wanted) = (control.launched + 1, false);
        if out == 0 {
            control.progress_at = Instant::now();
        }
        // The command may still say what held a moment ago.
        self.core.publish(control);
        // SAFETY: `start` sized the berth for the lease, which is the next in order, and the code is kept.
        MutexGuard::unlocked(control, || unsafe { self.core.berth.launch(code.function(), lease) })?;
        control.queued = control.launched;
        // A lease has ended for certain once the one after it has left.
        self.recent.push_front(code);
        self.recent.truncate(self.depth as usize + 1);
        Ok(())
    }

    /// Waits for the device to finish with the service, however long that takes, since until then
    /// nothing that it uses may be freed. Nobody waits for this thread.
    fn retire(self, why: Error) {
        self.core.end(why);
        let mut nap = Duration::from_micros(20);
        while let Ok(false) = self.core.berth.is_idle() {
            std::thread::sleep(nap);
            nap = (nap * 2).min(WATCH);
        }
        steps::end(&self.core.retired);
        self.core.call_scribe();
        self.core.ports.iter().for_each(|port| port.channel.lock().retire(&self.core));
        self.core.kept.lock().clear();
        let code = self.core.control.lock().code.take();
        drop(code);
    }
}
