//! The handle that a client holds, and the ways to send requests through it.

mod batch;
mod call;
mod callback;
pub(crate) mod channel;
mod connection;
mod events;
mod map;
mod request;
mod slot;
mod ticket;
mod untyped;
mod waker;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;
use dwell_gpu::raw::Kernel;
use dwell_gpu::{Emits, Service};
use dwell_shared::fallible::{Failure, Fallible};
use dwell_shared::mailbox::MAX_CLIENTS;
use dwell_shared::module::Listing;
use dwell_shared::transport::{Argument, Route, Transport};

use self::callback::Callback;
pub(crate) use self::connection::{Connection, SPINS};
pub use self::events::{Event, Overflow, Receiver};
pub use self::request::{Request, TrySubmitError};
pub use self::ticket::Ticket;
pub use self::untyped::Untyped;
use crate::buffer::Memory;
use crate::{Buffer, Cells, Device, Error, MethodTime, Module, Options, Result, Stats, Wait, service};

/// The typed client of service `S`. It has a method for each handler, and dereferences to a [`Handle`].
pub type Client<S> = <S as Service>::Client<Handle<S>>;

/// One client's connection to a running service, and the controls of that service.
///
/// A clone has rings of its own, so threads that each have one share no lock. Beyond 64, clones share
/// rings and take turns, as do threads that share one client. When the last client, ticket and receiver
/// have gone, the service stops; nothing waits for that.
pub struct Handle<S> {
    connection: Arc<Connection>,
    service: PhantomData<fn() -> S>,
}

impl<S: Service> Handle<S> {
    pub(crate) fn start(device: &Device, options: Options) -> Result<Client<S>> {
        let connection =
            service::start(device, options, Module::of::<S>, &Listing::of(&S::MANIFEST), S::MANIFEST.methods)?;
        // SAFETY: the module's layout has been checked, and `upgrade` keeps it.
        Ok(unsafe { S::client(Self { connection, service: PhantomData }) })
    }

    /// A clone that is sure to have rings of its own, or an error if all 64 pairs are in use.
    pub fn try_clone(&self) -> Result<Client<S>> {
        match self.connection.another()? {
            // SAFETY: it leads to the same service.
            (connection, true) => Ok(unsafe { S::client(Self { connection, service: PhantomData }) }),
            _ => Err(Error::TooManyClients { service: self.connection.core.listing.name.clone(), limit: MAX_CLIENTS }),
        }
    }

    /// Makes a [`Request`] to submit or await: `client.request().scale(2.0).submit()?`.
    #[inline]
    pub fn request(&self) -> S::Requests<'_, Self> {
        // SAFETY: it leads to a service with the layout of `S`.
        unsafe { S::requests(self) }
    }

    /// Calls a method for each of many items, and gives the replies in order: `client.map().find(&keys)?`.
    ///
    /// An item is the method's argument, or a tuple if it has several. This is the fastest way to call
    /// a lane handler. The timeout applies to each wait, not to the whole.
    #[inline]
    pub fn map(&self) -> S::Maps<'_, Self> {
        // SAFETY: as above.
        unsafe { S::maps(self) }
    }

    /// The receiver of the service's events. There is one at a time.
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
    pub fn pause(&self) -> Result<()> {
        self.connection.service()?.pause(self.connection.timeout())
    }

    /// Lets a paused service serve again.
    pub fn resume(&self) -> Result<()> {
        self.connection.service()?.resume()
    }

    /// Replaces the service's code, and keeps its state, its clients and their queued requests. Once
    /// this returns, every new call runs the new code.
    ///
    /// It first waits for running flows to end, and holds new ones back until the old code has left. If it times out after
    /// that first wait, the new code still takes over, and the error says so.
    ///
    /// The new code must have the same methods, state layout and shape. If not, the old code goes on.
    pub fn upgrade(&self, module: &Module) -> Result<()> {
        self.connection.service()?.upgrade(module, self.connection.timeout())
    }

    /// Ends the service for all its clients, and waits for the running handler. It makes no driver call,
    /// so it works while another thread is stuck in one. It reports a panic or driver error that ended
    /// the service earlier.
    pub fn stop(&self) -> Result<()> {
        self.connection.service()?.stop(self.connection.timeout())
    }

    /// Ends the service if it has not ended, and starts it afresh from `init`, with its options and its
    /// latest code. The old clients keep giving the error that ended it.
    pub fn restart(&self) -> Result<Client<S>> {
        let core = self.connection.service()?;
        core.device.start_with::<S>(core.end_for_restart(self.connection.timeout())?)
    }

    /// What the service has done so far.
    pub fn stats(&self) -> Stats {
        self.connection.service().map_or(Stats::NONE, |core| core.stats())
    }

    /// Each method's time on the device. All are zero unless the service has a [`Profile`](crate::Profile).
    pub fn method_times(&self) -> Vec<MethodTime> {
        self.connection.service().map(|core| core.method_times()).unwrap_or_default()
    }

    /// Writes the last million calls, flows, children and hand-offs as JSON that Perfetto opens. There are
    /// none unless the service has [`Profile::Timeline`](crate::Profile::Timeline).
    pub fn write_timeline(&self, to: impl std::io::Write) -> Result<()> {
        self.connection.service()?.write_timeline(to).map_err(Error::system("write the timeline"))
    }
}

impl<K: Kernel> Handle<K> {
    /// What a raw kernel shares with the host.
    ///
    /// # Panics
    ///
    /// In a forked child, where the memory is still the parent's.
    pub fn shared(&self) -> &K::Shared {
        let core = self.connection.service().unwrap_or_else(|error| panic!("{error}"));
        // SAFETY: the space started as zeros, fits the type, and is used as nothing else.
        unsafe { &*core.mailbox.shared().cast() }
    }

    /// Repeats `look` until it finds something. It fails if the kernel has ended or the timeout has passed.
    #[inline]
    pub fn wait_for<T>(&self, mut look: impl FnMut(&K::Shared) -> Option<T>) -> Result<T> {
        let what = || format!("the wait for kernel `{}`", self.connection.core.listing.name);
        let found = self.connection.wait(what, || self.connection.service().map(|_| look(self.shared())));
        found.map_err(|error| error.while_doing(|| self.connection.core.hindrance()))
    }
}

#[doc(hidden)]
impl<S: Service> Transport for Handle<S> {
    type Service = S;
    type Error = Error;
    type Memory = Memory;
    type Buffer<T: Pod> = Buffer<T>;
    type Cells<T: Pod> = Cells<T>;
    type Callback<'a> = Callback<'a>;
    type Request<R> = Request<R>;
    type List<R> = Vec<R>;

    #[inline(always)]
    unsafe fn call<R: Pod>(&self, route: Route, arguments: &[Argument<'_, Memory>]) -> Result<R> {
        let mut reply = R::zeroed();
        call::call(&self.connection, route, arguments, bytemuck::bytes_of_mut(&mut reply))?;
        Ok(reply)
    }

    #[inline]
    unsafe fn request<R: Pod>(&self, route: Route, arguments: &[Argument<'_, Memory>]) -> Request<R> {
        Request::for_value(&self.connection, route, arguments)
    }

    unsafe fn request_buffer<T: Pod>(&self, route: Route, arguments: &[Argument<'_, Memory>]) -> Request<Buffer<T>> {
        Request::for_buffer(&self.connection, route, arguments)
    }

    unsafe fn request_result<T: Pod, E: Failure>(
        &self,
        route: Route,
        arguments: &[Argument<'_, Memory>],
    ) -> Request<Result<T, E>> {
        Request::for_result(&self.connection, route, arguments)
    }

    #[inline]
    fn open<T: Pod, E: Failure>(reply: Fallible<T, E>) -> Result<Result<T, E>> {
        request::open(reply)
    }

    fn open_all<T: Pod, E: Failure>(replies: Vec<Fallible<T, E>>) -> Result<Vec<Result<T, E>>> {
        replies.into_iter().map(request::open).collect()
    }

    fn callback<'a, Q: Pod, A: Pod>(&self, closure: impl FnMut(Q) -> Result<A, u32> + 'a) -> Result<Callback<'a>> {
        Callback::new(&self.connection, closure)
    }

    fn finish_with<R>(request: Request<R>, callbacks: &mut [Callback<'_>]) -> Result<R> {
        // A look for the reply takes a lock, so questions get more of the looks.
        request.submit()?.wait_serving(16, || callbacks.iter_mut().any(Callback::serve))
    }

    fn finish<R>(request: Request<R>) -> Result<R> {
        request.submit()?.wait()
    }

    #[inline]
    unsafe fn map<I, R: Pod>(
        &self,
        route: Route,
        items: impl Iterator<Item = I>,
        pack: impl Fn(I, &mut [u8]),
    ) -> Result<Vec<R>> {
        let replies = match route.1.per_lane {
            true => map::by_batches(&self.connection, route, items, pack),
            false => map::by_packets(&self.connection, route, items, pack),
        };
        // Earlier items may have run.
        replies.map_err(|error| error.with_never_ran(false))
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
        let core = &self.connection.core;
        f.debug_struct("Handle").field("service", &core.listing.name).field("device", &core.device).finish()
    }
}
