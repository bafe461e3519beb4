//! The owner's thread for one attacher.
//!
//! ```text
//!              1               2
//!    Serving ─────▶ Reclaiming ────▶ Done
//!       │               │             ▲
//!     3 │             3 │             │ 4
//!       └───────▶ Awaiting retirement ┘
//! ```
//!
//! 1. The attacher closes its end of the socket, or dies.
//! 2. The device has finished with its requests and flows, and its ports are the owner's again.
//! 3. The service ends. An attacher that is still there is told why.
//! 4. The device has finished with the service.
//!
//! Only then is the attacher's memory unpinned, and the socket closed. So an attacher that sees it close has its buffers back.

use std::collections::HashMap;
use std::fs::File;
use std::thread;
use std::time::Duration;

use dwell_gpu::__private::ClientProgress;
use dwell_shared::mailbox::MAX_CLIENTS;
use memmap2::MmapRaw;

use super::messages::{Answer, EndCause, Greeting, PROTOCOL, Query, ToAttacher, ToOwner};
use super::socket::{Received, Socket};
use crate::driver::{DRIVER_TIMEOUT, Resident};
use crate::memory::PinnedMapping;
use crate::service::{FrozenService, StartedService};
use crate::{Error, Result};

/// How often the thread looks whether the service has ended.
const TICK: Duration = Duration::from_millis(20);
/// The least and the most time for which the service serves between two steps of reclaiming.
const SHORTEST_REST: Duration = Duration::from_millis(1);
const LONGEST_REST: Duration = Duration::from_millis(200);
/// An attacher gets a second port only while more than these are unused, so that one with many threads shuts no process out.
const RESERVED_PORTS: usize = MAX_CLIENTS / 2;

struct AttacherSession<'a> {
    service: &'a StartedService,
    /// The ports that the attacher has.
    ports: Vec<usize>,
    /// Its memory, by device address.
    memory: HashMap<u64, PinnedMapping>,
    socket: Socket,
}

/// Serves an attacher until it has gone and all that it had is back.
pub fn serve(socket: Socket, service: &StartedService, segment: &File) {
    let properties = service.device.properties();
    let greeting = Greeting {
        protocol: PROTOCOL,
        device: properties.name.clone(),
        is_simulated: properties.simulated,
        workers: service.description.workers,
    };
    if socket.send(&greeting, Some(segment)).is_err() {
        return;
    }
    let mut session = AttacherSession { service, ports: Vec::new(), memory: HashMap::new(), socket };
    if let Err(why) = session.answer_all().and_then(|()| session.reclaim()) {
        session.tell(&ToAttacher::Ended { cause: cause(why), is_retired: service.lifecycle.is_retired() });
        while !service.lifecycle.is_retired() {
            thread::sleep(TICK);
        }
    }
}

fn cause(why: Error) -> EndCause {
    match why {
        Error::Stopped { .. } => EndCause::Stopped,
        Error::Panicked(panic) => EndCause::Panicked { child: panic.child },
        Error::DeviceLost { code, name } => EndCause::DeviceLost { code, name },
        other => EndCause::Failed(other.to_string()),
    }
}

impl AttacherSession<'_> {
    fn tell(&self, message: &ToAttacher) {
        // An attacher that has died is noticed by the next `receive`, and one that reads nothing waits for nothing.
        let _ = self.socket.send(message, None);
    }

    /// Returns once the attacher has gone, and fails once the service has ended.
    fn answer_all(&mut self) -> Result<()> {
        loop {
            self.service.lifecycle.check_for_caller()?;
            let envelope = match self.socket.receive(TICK) {
                Received::Nothing => continue,
                Received::End => return Ok(()),
                Received::Message(envelope) => envelope,
            };
            match envelope.open() {
                Ok(ToOwner::Wake) => self.service.lifecycle.note_waiting_client(),
                Ok(ToOwner::Unpin(address)) => drop(self.memory.remove(&address)),
                Ok(ToOwner::Ask(number, query)) => {
                    let answer = self.answer(query, envelope.file);
                    self.tell(&ToAttacher::Answer(number, answer));
                }
                // Whoever sent it may still be writing to its rings, so those stay its own.
                Err(_) => {}
            }
        }
    }

    fn answer(&mut self, query: Query, file: Option<File>) -> Answer {
        match query {
            Query::Port => {
                let reserve = if self.ports.is_empty() { 0 } else { RESERVED_PORTS };
                Answer::Port(self.service.endpoint.give_up_port(reserve).inspect(|&(port, _)| self.ports.push(port)))
            }
            Query::Pin => Answer::Pinned(self.pin(file)),
            Query::Hindrance => Answer::Hindrance(self.service.hindrance()),
        }
    }

    fn pin(&mut self, file: Option<File>) -> Result<u64, String> {
        let file = file.ok_or("it has no room for another open file")?;
        let mapping = MmapRaw::map_raw(&file).map_err(|error| error.to_string())?;
        let pinned =
            PinnedMapping::pin(&self.service.device, mapping, DRIVER_TIMEOUT).map_err(|error| error.to_string())?;
        let address = pinned.address();
        self.memory.insert(address, pinned);
        Ok(address)
    }

    /// Returns once all the attacher's ports are back, and fails once the service has ended. Nobody waits for this.
    fn reclaim(&mut self) -> Result<()> {
        let mut rest = SHORTEST_REST;
        while !self.ports.is_empty() {
            // After a timeout of the driver's, the next step tries again.
            if self.take_reclaiming_step().is_err() || !self.ports.is_empty() {
                self.service.lifecycle.check()?;
                self.service.lifecycle.note_waiting_client();
                thread::sleep(rest);
                rest = (rest * 2).min(LONGEST_REST);
            }
        }
        Ok(())
    }

    fn take_reclaiming_step(&mut self) -> Result<()> {
        let StartedService { endpoint, description, layout, .. } = self.service;
        let frozen = FrozenService::new(self.service, "reclaiming rings of", Duration::MAX)?;
        let image = frozen.read(0..layout.pool_start)?;
        self.ports.retain(|&port| {
            let progress = ClientProgress::read(&image, description.listing.concurrency.flows, port);
            // SAFETY: the service is frozen, the attacher has gone, and `memory` still has all that it had pinned.
            !unsafe { endpoint.reclaim_port(port, &progress) }
        });
        Ok(())
    }
}
