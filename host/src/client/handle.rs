//! The handle that a client holds, with the controls of its service.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use dwell_gpu::raw::Kernel;
use dwell_gpu::{Emits, Service};
use dwell_shared::mailbox::MAX_CLIENTS;

use super::connection::Connection;
use super::events::{Overflow, Receiver};
use crate::driver::DeviceRef;
use crate::{Error, MethodTime, Module, Options, Result, Stats, Wait, fork, service};

/// The typed client of service `S`. It has a method for each handler, and dereferences to a [`Handle`].
pub type Client<S> = <S as Service>::Client<Handle<S>>;

/// One client's connection to a running service, and the controls of that service.
///
/// A clone has rings of its own, so threads that each have one share no lock. Beyond 64, clones share
/// rings and take turns, as do threads that share one client. When the last client, ticket and receiver
/// have gone, the service stops; nothing waits for that.
///
/// In a process that was forked while a device was open, whatever can fail does so with [`Error::Forked`].
///
/// In the examples, `counter` is a new client of this service:
///
/// ```
#[doc = include_str!("../../doc/counter.rs")]
/// # fn main() {}
/// ```
pub struct Handle<S> {
    pub(super) connection: Arc<Connection>,
    service: PhantomData<fn() -> S>,
}

impl<S: Service> Handle<S> {
    pub(crate) fn start(device: &DeviceRef, options: Options) -> Result<Client<S>> {
        // `Module::of` takes a lock, which a forked child may have inherited locked.
        fork::check()?;
        let timeout = options.timeout;
        let owner = service::start(device, options, &Module::of::<S>(), S::MANIFEST.methods)?;
        let connection = Connection::first(owner, timeout);
        // SAFETY: the module's layout has been checked against that of `S`, and `upgrade` keeps it.
        Ok(unsafe { S::client(Self { connection, service: PhantomData }) })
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
    /// [`Error::TooManyClients`] if all 64 pairs of rings are in use.
    pub fn try_clone(&self) -> Result<Client<S>> {
        match self.connection.another()? {
            // SAFETY: the connection leads to this handle's service, which has the layout of `S`.
            (connection, true) => Ok(unsafe { S::client(Self { connection, service: PhantomData }) }),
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
    /// An item is the method's argument, or a tuple if it has several. This is the fastest way to call
    /// a lane handler. The timeout applies to each wait, not to the whole.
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
        self.connection.live_service()?.pause(self.connection.timeout())
    }

    /// Lets a paused service serve again.
    ///
    /// # Errors
    ///
    /// The error that ended the service.
    pub fn resume(&self) -> Result<()> {
        self.connection.live_service()?.resume()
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
        self.connection.live_service()?.upgrade(module, self.connection.timeout())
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
        self.connection.live_service()?.stop(self.connection.timeout())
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
        let service = self.connection.live_service()?;
        Self::start(&service.device, service.end_for_restart(self.connection.timeout())?)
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
        self.connection.live_service().map_or(Stats::NONE, Stats::of)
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
        self.connection.live_service().map(MethodTime::of_each).unwrap_or_default()
    }

    /// Writes the last million calls, flows, children and hand-offs as JSON that Perfetto opens. There are
    /// none unless the service has [`Profile::Timeline`](crate::Profile::Timeline).
    ///
    /// # Errors
    ///
    /// [`Error::System`] if the writer fails.
    pub fn write_timeline(&self, to: impl std::io::Write) -> Result<()> {
        self.connection.live_service()?.write_timeline(to)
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
