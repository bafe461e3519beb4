//! Running services: starting one, and the handle that its clients hold.

mod channel;
mod core;
mod keeper;
mod mailbox;
mod wait;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytemuck::Pod;
use dwell_gpu::Service;
use dwell_shared::mailbox::MAX_CLIENTS;
use dwell_shared::manifest::{MAX_ALIGN, Method};
use dwell_shared::module::Listing;
use dwell_shared::transport::{Argument, Transport};

use self::channel::Call;
pub(crate) use self::core::Core;
use crate::buffer::Memory;
use crate::{Buffer, Device, Error, Module, Options, Result, exit};

/// The typed client of service `S`. It has a method for each handler, and dereferences to a [`Handle`].
pub type Client<S> = <S as Service>::Client<Handle<S>>;

/// One client's connection to a running service, and the controls of that service.
///
/// Threads can share one, and then take turns; [`connect`](Self::connect) gives each its own.
/// Dropping the last stops the service, without waiting.
pub struct Handle<S> {
    core: Arc<Core>,
    client: usize,
    timeout_ns: AtomicU64,
    last: Arc<StopOnDrop>,
    service: PhantomData<fn() -> S>,
}

struct StopOnDrop(Arc<Core>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.request_stop();
    }
}

/// What a service has done so far.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Leases begun.
    pub leases: u64,
    /// The time between the last two leases in which no request could be served, on the device's clock.
    pub last_pause: Duration,
    /// How often it has been parked for being idle.
    pub parks: u64,
    /// Whether a lease is running or queued.
    pub resident: bool,
}

pub(crate) fn start<S: Service>(device: &Device, options: &Options) -> Result<Client<S>> {
    let (backend, module) = (&device.0.backend, options.module.clone().unwrap_or_else(Module::of::<S>));
    let listing = module.service(&Listing::of(&S::MANIFEST))?;
    let (facts, needed) = (backend.facts(), listing.on_chip.saturating_add(options.spare_on_chip));
    if needed > facts.on_chip {
        return Err(Error::DoesNotFit {
            service: listing.name,
            device: facts.name.clone(),
            needed,
            limit: facts.on_chip,
        });
    }
    let on_chip = needed.next_multiple_of(MAX_ALIGN);
    let code = device.load(backend.compile_service(&module, &listing)?)?;
    let berth = device.berth(on_chip + listing.saved)?;
    // SAFETY: the device hands each berth to one service at a time.
    let core = Arc::new(unsafe { Core::new(code, listing, S::MANIFEST.methods, berth, options) });
    device.0.roster.admit(&core, facts)?;
    exit::enlist(&core);
    keeper::spawn(&core, on_chip, options)?;

    let client = Handle::<S>::connected(Arc::new(StopOnDrop(core.clone())), options.timeout)?;
    core.until("`init` of", options.timeout, || core.check().map(|()| core.mailbox.entered() > 0))?;
    Ok(client)
}

impl<S: Service> Handle<S> {
    fn connected(last: Arc<StopOnDrop>, timeout: Duration) -> Result<Client<S>> {
        let core = last.0.clone();
        // A channel that is still owed a reply goes last.
        let free =
            |taken: u64| [taken | core.abandoned.load(Relaxed), taken].into_iter().find(|&bits| bits != u64::MAX);
        let mut client = 0;
        let claim = core.connected.fetch_update(Relaxed, Relaxed, |taken| {
            client = free(taken)?.trailing_ones() as usize;
            Some(taken | 1 << client)
        });
        claim.map_err(|_| Error::TooManyClients { service: core.listing.name.clone(), limit: MAX_CLIENTS })?;
        let handle = Self { core, client, timeout_ns: AtomicU64::new(0), last, service: PhantomData };
        handle.set_timeout(timeout);
        // SAFETY: `start` and `upgrade` accept only code whose methods have the layout of `S`.
        Ok(unsafe { S::client(handle) })
    }

    /// Another client of the same service, with rings of its own. A service has up to 64.
    pub fn connect(&self) -> Result<Client<S>> {
        self.core.check()?;
        Self::connected(self.last.clone(), self.timeout())
    }

    /// Sets how long this client's calls and controls may take.
    pub fn set_timeout(&self, timeout: Duration) {
        self.timeout_ns.store(timeout.as_nanos().try_into().unwrap_or(u64::MAX), Relaxed);
    }

    #[inline]
    fn timeout(&self) -> Duration {
        Duration::from_nanos(self.timeout_ns.load(Relaxed))
    }

    /// Takes the service off the GPU with its state saved, and waits until it has left. Calls wait for
    /// [`resume`](Self::resume).
    pub fn pause(&self) -> Result<()> {
        let leases = self.core.change(|control| {
            control.paused = true;
            control.launched
        });
        self.core.await_left("pausing", self.timeout(), leases)
    }

    /// Lets a paused service serve again.
    pub fn resume(&self) -> Result<()> {
        self.core.change(|control| control.paused = false);
        self.core.check()
    }

    /// Replaces the service's code, and keeps its state, its clients and their queued requests. Once
    /// this returns, every new call runs the new code.
    ///
    /// The new code must have the same methods, state layout and lanes. If not, the old code goes on.
    pub fn upgrade(&self, module: &Module) -> Result<()> {
        let (core, old) = (&self.core, &self.core.listing);
        core.check()?;
        let new = module.service(old)?;
        if new.lanes != old.lanes {
            return Err(
                module.mismatch(&new, format!("it has {} lanes, and the running service has {}", new.lanes, old.lanes))
            );
        }
        if (new.state, new.on_chip, new.saved) != (old.state, old.on_chip, old.saved) {
            let reason = "its state layout differs from the running service's, in the fields' names, types or order";
            return Err(module.mismatch(&new, reason.into()));
        }
        let code = core.device.load(core.device.0.backend.compile_service(module, &new)?)?;
        let leases = core.change(|control| {
            if let Some(current) = &mut control.code {
                *current = code;
            }
            control.superseded = control.launched;
            control.launched
        });
        core.await_left("upgrading", self.timeout(), leases)
    }

    /// Ends the service for all its clients, and waits for the running handler. It makes no driver call,
    /// so it works while another thread is stuck in one. It reports a panic or driver error that ended
    /// the service earlier.
    pub fn stop(&self) -> Result<()> {
        self.core.stop(self.timeout())
    }

    /// What the service has done so far.
    pub fn stats(&self) -> Stats {
        let (core, control) = (&self.core, self.core.control.lock());
        Stats {
            leases: core.mailbox.entered(),
            last_pause: Duration::from_nanos(core.mailbox.pause()),
            parks: control.parks,
            resident: !core.is_retired() && control.launched > core.mailbox.left(),
        }
    }
}

#[doc(hidden)]
impl<S: Service> Transport for Handle<S> {
    type Error = Error;
    type Memory = Memory;
    type Buffer<T: Pod> = Buffer<T>;

    #[inline(always)]
    unsafe fn call<R: Pod>(
        &self,
        number: u16,
        method: &'static Method,
        arguments: &[Argument<'_, Memory>],
    ) -> Result<R> {
        Call { core: &self.core, client: self.client, number, method, arguments, timeout: self.timeout() }.make()
    }
}

impl<S> Drop for Handle<S> {
    fn drop(&mut self) {
        self.core.connected.fetch_and(!(1 << self.client), Relaxed);
    }
}

impl<S> fmt::Debug for Handle<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("service", &self.core.listing.name).field("device", &self.core.device).finish()
    }
}
