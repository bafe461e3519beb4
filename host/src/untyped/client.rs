//! Starting, calling and controlling a service from a dynamic library.

use std::sync::Arc;
use std::time::Duration;

use dwell_shared::manifest::Kind;
use dwell_shared::transport::Route;

use crate::client::{Connection, call};
use crate::driver::DeviceRef;
use crate::endpoint::CallArguments;
use crate::exported::Exported;
use crate::memory::Memory;
use crate::{Device, MethodTime, Module, Options, Request, Result, Stats, Wait, service};

/// A client of a service from a dynamic library. Its controls are those of [`Handle`](crate::Handle).
pub struct Untyped {
    pub(super) connection: Arc<Connection>,
    /// The service that it was started as, whose methods an upgrade keeps.
    pub exported: &'static Exported,
}

#[allow(missing_docs, reason = "`Device::start_with` and the methods of `Handle` have the documentation")]
impl Untyped {
    pub fn start(device: &Device, exported: &'static Exported, options: Options) -> Result<Self> {
        Self::start_on(&device.0, exported, options)
    }

    fn start_on(device: &DeviceRef, exported: &'static Exported, options: Options) -> Result<Self> {
        let timeout = options.timeout;
        let owner = service::start(device, options, &exported.module, exported.methods)?;
        Ok(Self { connection: Connection::first(owner, timeout), exported })
    }

    /// One more client, which has rings of its own while any are free.
    pub fn another(&self) -> Result<Self> {
        let (connection, _) = self.connection.another()?;
        Ok(Self { connection, ..*self })
    }

    /// Calls a method, and gives the buffer that it returns or else fills `reply`.
    ///
    /// # Safety
    ///
    /// As for the methods of [`Transport`](dwell_shared::transport::Transport). `reply` must be as long as
    /// the method's.
    #[inline]
    pub unsafe fn call(&self, route: Route, arguments: CallArguments<'_>, reply: &mut [u8]) -> Result<Option<Memory>> {
        let Route(_, method) = route;
        if method.reply.kind == Kind::Keep {
            return Request::for_memory(&self.connection, route, arguments).submit()?.wait().map(Some);
        }
        match method.arguments.iter().any(|argument| argument.kind == Kind::Keep) {
            true => call::queue(&self.connection, route, arguments, reply),
            false => call::call(&self.connection, route, arguments, reply),
        }
        .map(|()| None)
    }

    /// How long its waits may take, unless they are given a time.
    pub fn timeout(&self) -> Duration {
        self.connection.timeout()
    }

    pub fn set_wait(&self, wait: Wait) {
        self.connection.set_wait(wait);
    }

    pub fn pause(&self) -> Result<()> {
        self.connection.live_service()?.pause(self.timeout())
    }

    pub fn resume(&self) -> Result<()> {
        self.connection.live_service()?.resume()
    }

    pub fn upgrade(&self, module: &Module) -> Result<()> {
        self.connection.live_service()?.upgrade(module, self.timeout())
    }

    pub fn stop(&self) -> Result<()> {
        self.connection.live_service()?.stop(self.timeout())
    }

    pub fn restart(&self) -> Result<Self> {
        let service = self.connection.live_service()?;
        Self::start_on(&service.device, self.exported, service.end_for_restart(self.timeout())?)
    }

    pub fn stats(&self) -> Result<Stats> {
        self.connection.live_service().map(Stats::of)
    }

    pub fn method_times(&self) -> Result<Vec<MethodTime>> {
        self.connection.live_service().map(MethodTime::of_each)
    }

    pub fn write_timeline(&self, to: impl std::io::Write) -> Result<()> {
        self.connection.live_service()?.write_timeline(to)
    }
}
