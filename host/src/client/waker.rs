//! The thread that wakes tasks when their replies have come. The device cannot interrupt the host, so
//! somebody has to poll. It exists only while tickets are being awaited.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::Waker;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use dwell_shared::mailbox::MAX_CLIENTS;

use super::link::ServiceLink;
use crate::mutex::Mutex;
use crate::wait::Waiter;
use crate::{Error, Result};

/// How long the thread outlives the last awaited ticket.
const LINGER: Duration = Duration::from_millis(100);

/// Wakes the tasks that await one service's tickets.
pub struct TicketWaker {
    service: Arc<ServiceLink>,
    /// A bit for each client whose channel has a waker.
    clients: AtomicU64,
    thread: Mutex<Option<Thread>>,
}

impl TicketWaker {
    pub fn new(service: Arc<ServiceLink>) -> Self {
        Self { service, clients: AtomicU64::new(0), thread: Mutex::default() }
    }

    /// Has the wakers on a client's channel called in time.
    pub fn watch(self: &Arc<Self>, client: usize) -> Result<()> {
        self.clients.fetch_or(1 << client, SeqCst);
        let mut running = self.thread.lock();
        if running.is_none() {
            let waker = self.clone();
            let spawned = thread::Builder::new().name("dwell-waker".into()).spawn(move || waker.serve());
            *running = Some(spawned.map_err(Error::system("start the waker's thread"))?.thread().clone());
        }
        running.iter().for_each(Thread::unpark);
        Ok(())
    }

    fn serve(&self) {
        let service = &*self.service;
        let mut due = Vec::new();
        let mut quiet_since = Instant::now();
        loop {
            let clients = self.clients.swap(0, SeqCst);
            for client in (0..MAX_CLIENTS).filter(|client| clients >> client & 1 == 1) {
                let has_ended = service.check_for_caller().is_err();
                if service.endpoint.channel(client).is_ok_and(|mut channel| channel.collect_wakers(has_ended, &mut due))
                {
                    self.clients.fetch_or(1 << client, SeqCst);
                }
            }
            if !due.is_empty() {
                quiet_since = Instant::now();
            }
            // No lock is held, since a waker may poll its task on the spot.
            due.drain(..).for_each(Waker::wake);

            if clients != 0 {
                service.wake_if_parked();
            } else if quiet_since.elapsed() >= LINGER {
                let mut running = self.thread.lock();
                if self.clients.load(SeqCst) == 0 {
                    return *running = None;
                }
            }
            match Waiter::nap(quiet_since.elapsed()) {
                Some(nap) => thread::park_timeout(if self.clients.load(SeqCst) == 0 { LINGER } else { nap }),
                None => thread::yield_now(),
            }
        }
    }
}
