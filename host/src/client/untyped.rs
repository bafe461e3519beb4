//! A client that knows its service only by the manifest.

use std::sync::Arc;

use dwell_shared::manifest::Kind;
use dwell_shared::transport::Route;

use super::call::{self, Arguments};
use super::connection::Connection;
use super::request::Request;
use crate::buffer::Memory;
use crate::exported::Exported;
use crate::{Device, Options, Result, service};

/// A client of a service from a dynamic library.
pub struct Untyped(Arc<Connection>);

impl Untyped {
    /// Starts the service, and waits for its `init`.
    pub fn start(device: &Device, service: &'static Exported, options: Options) -> Result<Self> {
        service::start(device, options, || service.module.clone(), service.listing, service.methods).map(Self)
    }

    /// Calls a method, and gives the buffer that it returns or else fills `reply`.
    ///
    /// # Safety
    ///
    /// As for the methods of [`Transport`](dwell_shared::transport::Transport). `reply` must be as long as
    /// the method's.
    #[inline]
    pub unsafe fn call(&self, route: Route, arguments: Arguments<'_>, reply: &mut [u8]) -> Result<Option<Memory>> {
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

    /// As [`Handle::stop`](crate::Handle::stop).
    pub fn stop(&self) -> Result<()> {
        self.0.service()?.stop(self.0.timeout())
    }
}
