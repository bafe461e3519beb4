//! The handle that a client holds, with the controls of its service.

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use dwell_gpu::raw::Kernel;
use dwell_gpu::{Emits, Service};
use dwell_shared::mailbox::MAX_CLIENTS;
use dwell_shared::module::Listing;

use super::connection::Connection;
use super::events::{Overflow, Receiver};
use super::link::ServiceLink;
use crate::driver::DeviceRef;
use crate::module::disagreement;
use crate::{Error, MethodTime, Module, Options, Result, Stats, Wait};

/// The typed client of service `S`. It has a method for each handler, and dereferences to a [`Handle`].
pub type Client<S> = <S as Service>::Client<Handle<S>>;

/// One client's connection to a running service, and the controls of that service.
///
/// A clone has rings of its own, so threads that each have one share no lock. Beyond 64, clones share
/// rings and take turns, as do threads that share one client. When the last client, ticket and receiver
/// have gone, the service stops; nothing waits for that.
///
/// In a forked child, whatever can fail does so with [`Error::Forked`]. In a process that is [attached](attach), the controls
/// fail with [`Error::NotOwner`].
///
/// In the examples, `counter` is a new client of this service:
///
/// ```
#[doc = include_str!("../../doc/counter.rs")]
/// # fn main() {}
/// ```
pub struct Handle<S> {
    pub(crate) connection: Arc<Connection>,
    service: PhantomData<fn() -> S>,
}

/// Gives a client of the service that another process of this user has [shared](Options::share) at `path`.
///
/// It calls as the owner's clients do, and needs no GPU driver. It also works in a child that was forked from the owner. Its
/// [`device`](Handle::device) makes mapped buffers. The controls, events, and methods that take or return a `Kept` are the
/// owner's alone, and give [`Error::NotOwner`]. When the last clone and ticket have gone, the process detaches.
///
/// ```
#[doc = start_counter!()]
/// # use service::Counter;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("counter.socket");
/// let owner = device.start_with::<Counter>(dwell::Options::new().share(&path))?;
/// // In any other process:
/// let counter = dwell::attach::<Counter>(&path)?;
/// counter.add(2)?;
/// assert_eq!(owner.add(3)?, 5);
/// # Ok::<_, dwell::Error>(())
/// ```
///
/// # Errors
///
/// - [`Error::Sharing`] if no service is shared there, it is another user's, all its 64 pairs of rings are in use, or its
///   owner does not answer within 10 s.
/// - [`Error::Mismatch`] if its methods or their types differ from those of `S`.
#[doc(alias = "connect", alias = "ipc")]
pub fn attach<S: Service>(path: impl AsRef<Path>) -> Result<Client<S>> {
    let path = path.as_ref();
    let methods_of = |found: &Listing| match disagreement(&Listing::of(&S::MANIFEST), found, "the service") {
        Some(reason) => {
            let module = format!("the process at {}", path.display());
            Err(Error::Mismatch { service: found.name.clone(), module, reason })
        }
        None => Ok(S::MANIFEST.methods),
    };
    let connection = Connection::attach(path, Options::new().timeout, methods_of)?;
    // SAFETY: the service's layout has been checked against that of `S`, and an upgrade keeps it.
    Ok(unsafe { Handle::<S>::client(connection) })
}

impl<S: Service> Handle<S> {
    pub(crate) fn start(device: &DeviceRef, options: Options) -> Result<Client<S>> {
        let connection = Connection::start(device, options, Module::of::<S>, S::MANIFEST.methods)?;
        // SAFETY: the module's layout has been checked against that of `S`, and `upgrade` keeps it.
        Ok(unsafe { Self::client(connection) })
    }

    /// The connection must lead to a service with the layout of `S`.
    unsafe fn client(connection: Arc<Connection>) -> Client<S> {
        // SAFETY: `client` requires that layout.
        unsafe { S::client(Self { connection, service: PhantomData }) }
    }

    /// A clone that is sure to have rings of its own.
    ///
    /// ```
    #[doc = start_counter!()]
    /// let own = counter.try_clone()?;
    /// std::thread::spawn(move || own.add(2)).join().unwrap()?;
    /// assert_eq!(counter.add(3)?, 5);
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::TooManyClients`] if all 64 pairs of rings are in use, or in an attached process if half of them are.
    pub fn try_clone(&self) -> Result<Client<S>> {
        match self.connection.another()? {
            // SAFETY: the connection leads to this handle's service, which has the layout of `S`.
            (connection, true) => Ok(unsafe { Self::client(connection) }),
            _ => Err(Error::TooManyClients { service: self.connection.service.name().into(), limit: MAX_CLIENTS }),
        }
    }

    /// Makes a [`Request`](crate::Request) to submit or await, where the client's own method would wait for the reply.
    ///
    /// ```
    #[doc = start_counter!()]
    /// let ticket = counter.request().add(2).submit()?;
    /// assert_eq!(ticket.wait()?, 2);
    /// # Ok::<_, dwell::Error>(())
    /// ```
    #[inline]
    pub fn request(&self) -> S::Requests<'_, Self> {
        // SAFETY: a handle is made only for a service with the layout of `S`.
        unsafe { S::requests(self) }
    }

    /// Calls a method for each of many items, and gives the replies in order.
    ///
    /// An item is the method's argument, or a tuple if it has several. Requests to a lane handler travel in
    /// batches. The timeout applies to each wait, not to the whole.
    ///
    /// ```
    #[doc = start_counter!()]
    /// counter.add(10)?;
    /// assert_eq!(counter.map().times(1..=3)?, [10, 20, 30]);
    /// # Ok::<_, dwell::Error>(())
    /// ```
    #[inline]
    pub fn map(&self) -> S::Maps<'_, Self> {
        // SAFETY: a handle is made only for a service with the layout of `S`.
        unsafe { S::maps(self) }
    }

    /// As [`map`](Self::map), but a closure gets the replies in order, some at a time, while later items are under way.
    ///
    /// It keeps no replies, so any number of items takes the same memory. A lane handler's replies are not copied,
    /// unless they are `Result`s. No chunk is empty. After an error, the closure has had the replies that came before it,
    /// and later items may have run too.
    ///
    /// The closure returns nothing, or a `Result<(), E>`. Its first error ends the calls, and is returned inside `Ok`. The
    /// requests that are under way by then still run.
    ///
    /// ```
    #[doc = start_counter!()]
    /// counter.add(10)?;
    /// let mut sum = 0;
    /// counter.map_chunks().times(1..=3, |replies| sum += replies.iter().sum::<u64>())?;
    /// assert_eq!(sum, 60);
    /// # Ok::<_, dwell::Error>(())
    /// ```
    #[inline]
    pub fn map_chunks(&self) -> S::MapChunks<'_, Self> {
        // SAFETY: a handle is made only for a service with the layout of `S`.
        unsafe { S::map_chunks(self) }
    }

    /// The receiver of the service's events. [`Receiver::receive`] has an example.
    ///
    /// # Errors
    ///
    /// [`Error::ReceiverTaken`] while there is another.
    pub fn events(&self, overflow: Overflow) -> Result<Receiver<S::Event>>
    where
        S: Emits,
    {
        Receiver::new(&self.connection, overflow)
    }

    /// Sets how long this client's calls and controls may take.
    pub fn set_timeout(&self, timeout: Duration) {
        self.connection.set_timeout(timeout);
    }

    /// Sets how this client waits for replies.
    pub fn set_wait(&self, wait: Wait) {
        self.connection.set_wait(wait);
    }

    /// Takes the service off the GPU with its state saved, and waits until it has left. Calls wait for
    /// [`resume`](Self::resume).
    ///
    /// ```
    #[doc = start_counter!()]
    /// counter.pause()?;
    /// let ticket = counter.request().add(1).submit()?;
    /// assert!(!ticket.is_ready());
    /// counter.resume()?;
    /// assert_eq!(ticket.wait()?, 1);
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Timeout`] if a handler runs on past the client's timeout, or the error that ended the service. After a
    /// timeout the service still leaves when it can.
    pub fn pause(&self) -> Result<()> {
        self.connection.pause()
    }

    /// Lets a paused service serve again.
    ///
    /// # Errors
    ///
    /// The error that ended the service.
    pub fn resume(&self) -> Result<()> {
        self.connection.resume()
    }

    /// Replaces the service's code, and keeps its state, its clients and their queued requests. Once
    /// this returns, every new call runs the new code.
    ///
    /// It first waits for running flows to end, and holds new ones back until the old code has left.
    ///
    /// ```no_run
    #[doc = start_counter!()]
    /// counter.add(2)?;
    /// counter.upgrade(&dwell::Module::read("counter-2.dwell")?)?;
    /// assert_eq!(counter.add(0)?, 2);
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Error::Module`] or [`Error::Mismatch`], unless the new code has the same methods, state layout and shape. The
    ///   old code goes on.
    /// - [`Error::Timeout`]. If flows had not ended by then, the old code goes on. Otherwise the new code still takes over,
    ///   and the error says so.
    /// - The error that ended the service.
    pub fn upgrade(&self, module: &Module) -> Result<()> {
        self.connection.upgrade(module)
    }

    /// Ends the service for all its clients, and waits for the running handler. It makes no driver call,
    /// so it works while another thread is stuck in one.
    ///
    /// ```
    #[doc = start_counter!()]
    /// counter.stop()?;
    /// assert!(matches!(counter.add(1), Err(dwell::Error::Stopped { .. })));
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Timeout`] if the handler runs on past the client's timeout, or a panic or driver error that ended the
    /// service earlier.
    pub fn stop(&self) -> Result<()> {
        self.connection.stop()
    }

    /// Ends the service if it has not ended, and starts it afresh from `init`, with its options and its
    /// latest code. The old clients keep giving the error that ended it.
    ///
    /// ```
    #[doc = start_counter!()]
    /// counter.add(5)?;
    /// let counter = counter.restart()?;
    /// assert_eq!(counter.add(1)?, 1);
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Timeout`] if the old service does not leave in time, or as for
    /// [`Device::start_with`](crate::Device::start_with).
    pub fn restart(&self) -> Result<Client<S>> {
        // SAFETY: the new service's layout has been checked against that of `S`.
        Ok(unsafe { Self::client(self.connection.restart(Module::of::<S>, None)?) })
    }

    /// Saves the service's state to a file, as it is between two requests: its fields, on-chip arrays and per-lane values on
    /// every block, and the buffers that it keeps. [`Options::restore`] and [`restart_from`](Self::restart_from) go on from
    /// that, on any device.
    ///
    /// It first waits for running flows to end, and holds new ones back. Requests wait while the state is copied to memory. The
    /// file is then replaced in one step, so it is always a whole snapshot.
    ///
    /// ```
    #[doc = start_counter!()]
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("counter.snapshot");
    /// counter.add(5)?;
    /// counter.snapshot(&path)?;
    /// let copy = device.start_with::<service::Counter>(dwell::Options::new().restore(&path))?;
    /// assert_eq!(copy.add(1)?, 6);
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The service goes on, and an earlier file stays as it was.
    ///
    /// - [`Error::Snapshot`] if the file cannot be written, and for a raw kernel.
    /// - [`Error::Timeout`] if a flow or a handler runs on past the client's timeout.
    /// - The error that ended the service.
    #[doc(alias = "checkpoint", alias = "save")]
    pub fn snapshot(&self, path: impl AsRef<Path>) -> Result<()> {
        self.connection.snapshot(path.as_ref())
    }

    /// As [`restart`](Self::restart), with the state in a [`snapshot`](Self::snapshot).
    ///
    /// ```
    #[doc = start_counter!()]
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("counter.snapshot");
    /// counter.add(5)?;
    /// counter.snapshot(&path)?;
    /// counter.add(100)?;
    /// assert_eq!(counter.restart_from(&path)?.add(1)?, 6);
    /// # Ok::<_, dwell::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Snapshot`] if the file is truncated or damaged, or has another layout or number of workers. The service then
    /// goes on. Otherwise as for `restart`.
    pub fn restart_from(&self, snapshot: impl AsRef<Path>) -> Result<Client<S>> {
        // SAFETY: the new service's layout has been checked against that of `S`.
        Ok(unsafe { Self::client(self.connection.restart(Module::of::<S>, Some(snapshot.as_ref()))?) })
    }

    /// What the service has done so far.
    ///
    /// ```
    #[doc = start_counter!()]
    /// counter.add(1)?;
    /// assert_eq!(counter.stats().requests, 1);
    /// # Ok::<_, dwell::Error>(())
    /// ```
    pub fn stats(&self) -> Stats {
        self.connection.live_service().map_or(Stats::NONE, ServiceLink::stats)
    }

    /// Each method's time on the device. All are zero unless the service has a [`Profile`](crate::Profile).
    ///
    /// ```
    #[doc = start_counter!()]
    /// for time in counter.method_times() {
    ///     println!("{}: {} requests in {:?}", time.method, time.requests, time.time);
    /// }
    /// # Ok::<_, dwell::Error>(())
    /// ```
    pub fn method_times(&self) -> Vec<MethodTime> {
        self.connection.live_service().map(ServiceLink::method_times).unwrap_or_default()
    }

    /// Writes the last million calls, flows, children and hand-offs as JSON that Perfetto opens. There are
    /// none unless the service has [`Profile::Timeline`](crate::Profile::Timeline).
    ///
    /// # Errors
    ///
    /// [`Error::System`] if the writer fails.
    pub fn write_timeline(&self, to: impl std::io::Write) -> Result<()> {
        self.connection.write_timeline(to)
    }
}

impl<K: Kernel> Handle<K> {
    /// What a raw kernel shares with the host. [`dwell_gpu::raw`] has an example.
    ///
    /// # Panics
    ///
    /// In a forked child, where the memory is still the parent's.
    pub fn shared(&self) -> &K::Shared {
        let service = self.connection.live_service().unwrap_or_else(|error| panic!("{error}"));
        // SAFETY: the space started as zeros, fits the type, and is used as nothing else.
        unsafe { &*service.mailbox.raw_space().cast() }
    }

    /// Repeats `look` until it finds something.
    ///
    /// # Errors
    ///
    /// [`Error::Timeout`] after the client's timeout, or the error that ended the kernel.
    #[inline]
    pub fn wait_for<T>(&self, mut look: impl FnMut(&K::Shared) -> Option<T>) -> Result<T> {
        let what = || format!("the wait for kernel `{}`", self.connection.service.name());
        let poll = || self.connection.live_service().map(|_| look(self.shared()));
        let found = self.connection.wait(self.connection.timeout(), what, poll);
        found.map_err(|error| error.while_doing(|| self.connection.service.hindrance()))
    }
}

impl<S> Clone for Handle<S> {
    fn clone(&self) -> Self {
        // In a forked child it shares this one's connection, and fails as that does.
        let connection =
            self.connection.another().map_or_else(|_| self.connection.clone(), |(connection, _)| connection);
        Self { connection, service: PhantomData }
    }
}

impl<S> fmt::Debug for Handle<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let service = &self.connection.service;
        f.debug_struct("Handle").field("service", &service.name()).field("device", &service.device).finish()
    }
}
