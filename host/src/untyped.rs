//! A client that knows its service only by the manifest.

use std::sync::Arc;

use dwell_shared::manifest::Kind;
use dwell_shared::transport::Route;

use crate::client::{Connection, call};
use crate::endpoint::CallArguments;
use crate::exported::Exported;
use crate::memory::Memory;
use crate::{Device, Options, Request, Result, service};

/// A client of a service from a dynamic library.
pub struct Untyped(Arc<Connection>);

impl Untyped {
    /// Starts the service, and waits for its `init`.
    ///
    /// # Errors
    ///
    /// As for [`Device::start_with`].
    pub fn start(device: &Device, service: &'static Exported, options: Options) -> Result<Self> {
        let timeout = options.timeout;
        Ok(Self(Connection::first(service::start(&device.0, options, &service.module, service.methods)?, timeout)))
    }

    /// Calls a method, and gives the buffer that it returns or else fills `reply`.
    ///
    /// # Errors
    ///
    /// As for [`Request::submit`] and [`Ticket::wait`](crate::Ticket::wait).
    ///
    /// # Safety
    ///
    /// As for the methods of [`Transport`](dwell_shared::transport::Transport). `reply` must be as long as
    /// the method's.
    #[inline]
    pub unsafe fn call(&self, route: Route, arguments: CallArguments<'_>, reply: &mut [u8]) -> Result<Option<Memory>> {
        let Route(_, method) = route;
        if method.reply.kind == Kind::Keep {
            return Request::for_memory(&self.0, route, arguments).submit()?.wait().map(Some);
        }
        match method.arguments.iter().any(|argument| argument.kind == Kind::Keep) {
            true => call::queue(&self.0, route, arguments, reply),
            false => call::call(&self.0, route, arguments, reply),
        }
        .map(|()| None)
    }

    /// Ends the service, and waits for the running handler.
    ///
    /// # Errors
    ///
    /// As for [`Handle::stop`](crate::Handle::stop).
    pub fn stop(&self) -> Result<()> {
        self.0.live_service()?.stop(self.0.timeout())
    }
}
