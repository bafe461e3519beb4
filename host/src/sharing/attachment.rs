//! An attacher's side: joining a shared service, and the thread that watches its owner.
//!
//! That thread also does the keeper's chores for this process. It takes the replies that nobody waits for, and wakes a parked
//! service.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use dwell_shared::mailbox::MAX_CLIENTS;
use dwell_shared::manifest::Method;
use dwell_shared::module::Listing;
use dwell_shared::steps;
use memmap2::MmapRaw;

use super::backend::AttachedBackend;
use super::line::OwnerLine;
use super::messages::{Answer, EndCause, Greeting, PROTOCOL, Query, ToAttacher, ToOwner};
use super::segment;
use super::socket::{Received, Socket};
use crate::driver::DeviceRef;
use crate::endpoint::Endpoint;
use crate::mailbox::MailboxView;
use crate::mutex::Mutex;
use crate::service::Description;
use crate::wait::Waiter;
use crate::{Error, Options, Result};

/// How often the thread does its chores while this process has requests in flight, and while it has none.
const BUSY_TICK: Duration = Duration::from_millis(1);
const IDLE_TICK: Duration = Duration::from_millis(10);
/// How long an error waits for the owner to say what the service is doing.
const DIAGNOSIS_TIMEOUT: Duration = Duration::from_millis(200);
/// How long a new attacher waits for a port to come back from one that has just gone.
const PORT_PATIENCE: Duration = Duration::from_secs(1);

/// This process's part in a service that another owns.
pub struct Attachment {
    pub device: DeviceRef,
    pub description: Arc<Description>,
    pub mailbox: MailboxView,
    pub endpoint: Arc<Endpoint>,
    line: Arc<OwnerLine>,
    /// Why the service has ended.
    ending: OnceLock<Error>,
    /// Whether the device has finished with the service.
    is_retired: AtomicBool,
    /// Whether this process's last client has gone.
    is_unwanted: AtomicBool,
    /// Held while a client gets a port, so that no other takes the one that it has asked for.
    joining: Mutex<()>,
    attached_at: Instant,
    /// One more than the [`BUSY_TICK`] since then in which it last woke the service.
    woken_in: AtomicU64,
}

/// Detaches when it is dropped, and does not wait for that.
pub struct Detacher(pub Arc<Attachment>);

impl Drop for Detacher {
    fn drop(&mut self) {
        self.0.is_unwanted.store(true, Release);
    }
}

impl Attachment {
    /// Attaches to the service at `path`. `methods_of` gets its manifest, and can refuse it.
    pub fn open(
        path: &Path,
        timeout: Duration,
        methods_of: impl FnOnce(&Listing) -> Result<&'static [Method]>,
    ) -> Result<Detacher> {
        let refuse =
            |error: io::Error| Error::Sharing { what: "attach to", path: path.into(), reason: error.to_string() };
        let (socket, greeting, segment) = meet_owner(path, timeout).map_err(refuse)?;
        let listing = segment::listing(&segment).map_err(refuse)?;
        let methods = methods_of(&listing)?;
        let mapping = Arc::new(MmapRaw::map_raw(&segment).map_err(refuse)?);
        // SAFETY: `mapping` is that of the whole segment.
        let (mailbox, counters) = unsafe { segment::parts(mapping.as_ptr() as u64, mapping) };
        let line = Arc::new(OwnerLine::new(socket));
        let device = DeviceRef::open(Arc::new(AttachedBackend::new(&greeting, line.clone())))?;
        let attachment = Arc::new(Self {
            endpoint: Arc::new(Endpoint::new(listing.name.clone(), device.clone(), mailbox.clone(), counters)),
            description: Arc::new(Description::new(listing, methods, greeting.workers, Options::new())),
            device,
            mailbox,
            line,
            ending: OnceLock::new(),
            is_retired: false.into(),
            is_unwanted: false.into(),
            joining: Mutex::default(),
            attached_at: Instant::now(),
            woken_in: 0.into(),
        });
        let watched = attachment.clone();
        thread::Builder::new().name("dwell-attached".into()).spawn(move || watched.watch()).map_err(refuse)?;
        let detacher = Detacher(attachment);
        let start = Instant::now();
        while !detacher.0.get_port(timeout).or_else(|error| detacher.0.check().and(Err(error)))? {
            if start.elapsed() >= PORT_PATIENCE.min(timeout) {
                let reason =
                    format!("its owner and other attached processes have all its {MAX_CLIENTS} pairs of rings");
                return Err(refuse(io::Error::other(reason)));
            }
            thread::sleep(IDLE_TICK);
        }
        Ok(detacher)
    }

    /// Asks the owner for one more port, and returns whether it had one.
    fn get_port(&self, timeout: Duration) -> Result<bool> {
        let Answer::Port(Some((port, start))) = self.line.ask(Query::Port, None, timeout)? else { return Ok(false) };
        self.endpoint.take_port(port, start);
        Ok(true)
    }

    /// As [`Endpoint::join`]. The client shares a port if the owner has no other to give.
    pub fn join(&self, timeout: Duration) -> (usize, bool) {
        let _joining = self.joining.lock();
        if !self.endpoint.has_unused_port() {
            // If the owner has gone, the client's first call says so.
            let _ = self.get_port(timeout);
        }
        self.endpoint.join()
    }

    /// Fails with the cause once no more replies are to be waited for.
    pub fn check(&self) -> Result<()> {
        self.ending.get().map_or(Ok(()), |why| Err(why.clone()))
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Acquire)
    }

    /// Asks the owner to wake the service if that is parked, once in a tick at most.
    pub fn wake_if_parked(&self) {
        if !steps::must_wake(&self.endpoint.counters().parked) {
            return;
        }
        let tick = 1 + (self.attached_at.elapsed().as_nanos() / BUSY_TICK.as_nanos()) as u64;
        if self.woken_in.swap(tick, Relaxed) != tick {
            // If it is lost, the watching thread sends another.
            let _ = self.line.socket.send(&ToOwner::Wake, None);
        }
    }

    /// What the service is doing, if that is keeping it from taking requests.
    pub fn hindrance(&self) -> Option<String> {
        match self.line.ask(Query::Hindrance, None, DIAGNOSIS_TIMEOUT) {
            Ok(Answer::Hindrance(hindrance)) => hindrance,
            Err(Error::Timeout { after, .. }) if after >= DIAGNOSIS_TIMEOUT => {
                Some("the service's owner does not answer".into())
            }
            _ => None,
        }
    }

    /// Runs until the owner closes the socket. The device has then finished with this process's memory, so loans can end.
    fn watch(&self) {
        let mut has_detached = false;
        loop {
            let is_busy = !has_detached && self.endpoint.has_own_queued();
            if is_busy {
                self.endpoint.take_replies();
                self.wake_if_parked();
            }
            // The owner cancels the flows that are left.
            if !has_detached && self.is_unwanted.load(Acquire) && !self.endpoint.has_handlers_out() {
                self.line.socket.close_for_sending();
                has_detached = true;
            }
            match self.line.socket.receive(if is_busy { BUSY_TICK } else { IDLE_TICK }) {
                Received::Nothing => {}
                Received::Message(envelope) => envelope.open().into_iter().for_each(|message| self.heed(message)),
                Received::End => break,
            }
        }
        self.end(Error::OwnerDied { service: self.description.name().into(), never_ran: false });
        // The rings of a process that has detached are another's by now.
        if !has_detached {
            self.is_retired.store(true, Release);
            self.endpoint.retire();
        }
    }

    /// The first cause stands.
    fn end(&self, why: Error) {
        let _ = self.ending.set(why);
        self.endpoint.close();
        self.line.stop_answering();
    }

    fn heed(&self, message: ToAttacher) {
        let (cause, is_retired) = match message {
            ToAttacher::Answer(number, answer) => return self.line.deliver(number, answer),
            ToAttacher::Ended { cause, is_retired } => (cause, is_retired),
        };
        let why = match (cause, self.mailbox.fault()) {
            (EndCause::Panicked { child }, Some(fault)) => {
                Error::Panicked(Box::new(crate::Panic { child, ..self.description.panic(fault) }))
            }
            (EndCause::DeviceLost { code, name }, _) => Error::DeviceLost { code, name },
            (EndCause::Failed(reason), _) => {
                Error::System { what: "reach a service that has failed in its owner", reason }
            }
            _ => Error::Stopped { service: self.description.name().into(), never_ran: false },
        };
        self.is_retired.store(is_retired, Release);
        self.end(why);
    }
}

/// Connects to the owner, and gives its greeting and the segment.
fn meet_owner(path: &Path, timeout: Duration) -> io::Result<(Socket, Greeting, File)> {
    let waiter = Waiter::new(timeout);
    let pause = || waiter.pause(|| "the wait for its owner".into()).map_err(io::Error::other);
    let socket = loop {
        match Socket::connect(path).map_err(|error| (error.kind(), error)) {
            Ok(socket) => break socket,
            Err((ErrorKind::WouldBlock, _)) => pause()?,
            Err((ErrorKind::NotFound, _)) => return Err(io::Error::other("no service is shared there")),
            Err((ErrorKind::ConnectionRefused, _)) => {
                return Err(io::Error::other("no service is shared there; its owner has died, or it is no socket"));
            }
            Err((ErrorKind::PermissionDenied, _)) => return Err(io::Error::other(OTHER_USER)),
            Err((_, error)) => return Err(error),
        }
    };
    if !socket.is_to_same_user()? {
        return Err(io::Error::other(OTHER_USER));
    }
    let envelope = loop {
        match socket.receive(BUSY_TICK) {
            Received::Nothing => pause()?,
            Received::Message(envelope) => break envelope,
            Received::End => {
                return Err(io::Error::other("its owner has died or cannot start a thread, or its service has ended"));
            }
        }
    };
    let protocol: u32 = envelope.open()?;
    if protocol != PROTOCOL {
        let reason = format!("its owner's dwell speaks protocol {protocol}, and this one speaks {PROTOCOL}");
        return Err(io::Error::other(reason));
    }
    let greeting = envelope.open()?;
    Ok((
        socket,
        greeting,
        envelope.file.ok_or_else(|| io::Error::other("this process has no room for another open file"))?,
    ))
}

const OTHER_USER: &str = "it belongs to another user";
