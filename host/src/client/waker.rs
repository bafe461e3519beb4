//! The thread that wakes tasks when their replies have come. The device cannot interrupt the host, so
//! somebody has to look. It exists only while tickets are being awaited.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use dwell_shared::mailbox::MAX_CLIENTS;

use crate::service::Core;
use crate::wait::Waiter;
use crate::{Error, Result};

/// How long the thread outlives the last awaited ticket.
const LINGER: Duration = Duration::from_millis(100);

/// Has the wakers on a client's channel called in time.
pub fn watch(core: &Arc<Core>, client: usize) -> Result<()> {
    core.awaited.fetch_or(1 << client, SeqCst);
    let mut running = core.waker.lock();
    if running.is_none() {
        let (core, thread) = (core.clone(), thread::Builder::new().name("dwell-waker".into()));
        let thread = thread.spawn(move || serve(&core)).map_err(Error::system("start the waker's thread"))?;
        *running = Some(thread.thread().clone());
    }
    running.iter().for_each(Thread::unpark);
    Ok(())
}

fn serve(core: &Core) {
    let (mut due, mut quiet_since) = (Vec::new(), Instant::now());
    loop {
        let clients = core.awaited.swap(0, SeqCst);
        for client in (0..MAX_CLIENTS).filter(|client| clients >> client & 1 == 1) {
            if collect(core, client, &mut due) {
                core.awaited.fetch_or(1 << client, SeqCst);
            }
        }
        if !due.is_empty() {
            quiet_since = Instant::now();
        }
        // No lock is held, since a waker may poll its task on the spot.
        due.drain(..).for_each(Waker::wake);

        if clients != 0 {
            core.wake_if_parked();
        } else if quiet_since.elapsed() >= LINGER {
            let mut running = core.waker.lock();
            if core.awaited.load(SeqCst) == 0 {
                return *running = None;
            }
        }
        match Waiter::nap(quiet_since.elapsed()) {
            Some(nap) => thread::park_timeout(if core.awaited.load(SeqCst) == 0 { LINGER } else { nap }),
            None => thread::yield_now(),
        }
    }
}

/// Adds the wakers whose time has come, and says whether the channel has others.
fn collect(core: &Core, client: usize, due: &mut Vec<Waker>) -> bool {
    let (ended, now) = (core.check_for_caller().is_err(), Instant::now());
    let channel = &mut *core.ports[client].channel.lock();
    channel.pump(core);
    let mut awaited = std::mem::take(&mut channel.awaited);
    awaited.retain(|&id| {
        let undecided = !channel.has_outcome(core, id);
        let slot = &mut channel.slots[id as usize];
        slot.watched = slot.waker.as_ref().is_some_and(|(waker, deadline)| {
            let waits = !ended && undecided && deadline.is_none_or(|deadline| now < deadline);
            if !waits {
                due.push(waker.clone());
            }
            waits
        });
        slot.watched
    });
    channel.awaited = awaited;
    !channel.awaited.is_empty()
}
