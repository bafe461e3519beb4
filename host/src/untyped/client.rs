//! Starting, calling and controlling a service from a dynamic library.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use dwell_shared::manifest::{Kind, Method};
use dwell_shared::module::Listing;
use dwell_shared::transport::Route;

use crate::client::{Connection, call};
use crate::endpoint::CallArguments;
use crate::exported::Exported;
use crate::interner::Interner;
use crate::memory::Memory;
use crate::{Device, MethodTime, Module, Options, Request, Result, Stats, Wait};

/// A client of a service from a dynamic library, or from another process. Its controls are those of [`Handle`](crate::Handle).
/// A clone has the same rings.
#[derive(Clone)]
pub struct Untyped {
    pub(super) connection: Arc<Connection>,
    /// The manifest that the service was started with, whose methods an upgrade keeps.
    pub listing: &'static Listing,
    /// Its methods, in the order that numbers them.
    pub methods: &'static [Method],
    /// The code that it was started with, unless that was in another process.
    code: Option<&'static Module>,
}

/// Keeps another process's manifest for good, since errors and requests name its methods. Each is kept once.
fn keep_manifest(listing: &Listing) -> (&'static Listing, &'static [Method]) {
    static MANIFESTS: Interner<(&Listing, &[Method])> = Interner::new();
    let leak = || {
        let listing: &Listing = Box::leak(Box::new(listing.clone()));
        (listing, listing.methods())
    };
    MANIFESTS.intern(|(known, _)| known == listing, leak)
}

#[allow(missing_docs, reason = "`Device::start_with`, `attach` and the methods of `Handle` have the documentation")]
impl Untyped {
    pub fn start(device: &Device, exported: &'static Exported, options: Options) -> Result<Self> {
        let Exported { module, listing, methods } = exported;
        let connection = Connection::start(&device.0, options, || module.clone(), methods)?;
        Ok(Self { connection, listing, methods, code: Some(module) })
    }

    /// Attaches to whichever service is shared at `path`. Of the options, only the timeout applies.
    pub fn attach(path: &Path, options: &Options) -> Result<Self> {
        let mut manifest = None;
        let connection =
            Connection::attach(path, options.timeout, |listing| Ok(manifest.insert(keep_manifest(listing)).1))?;
        let (listing, methods) = manifest.expect("an attachment has read the manifest");
        Ok(Self { connection, listing, methods, code: None })
    }

    pub fn is_attached(&self) -> bool {
        self.code.is_none()
    }

    /// Fails unless this very process has started the service. `what` is what only such a process can do.
    pub fn check_owned(&self, what: &'static str) -> Result<()> {
        self.connection.owned_service(what).map(drop)
    }

    pub fn device(&self) -> Device {
        Device(self.connection.service.device.clone())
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
        self.connection.pause()
    }

    pub fn resume(&self) -> Result<()> {
        self.connection.resume()
    }

    pub fn upgrade(&self, module: &Module) -> Result<()> {
        self.connection.upgrade(module)
    }

    pub fn stop(&self) -> Result<()> {
        self.connection.stop()
    }

    pub fn snapshot(&self, path: &Path) -> Result<()> {
        self.connection.snapshot(path)
    }

    pub fn restart(&self, snapshot: Option<&Path>) -> Result<Self> {
        let code = || self.code.expect("only an owner restarts").clone();
        Ok(Self { connection: self.connection.restart(code, snapshot)?, ..*self })
    }

    /// In an attached process it fails once the service has ended, so it tells whether to attach again.
    pub fn stats(&self) -> Result<Stats> {
        let service = self.connection.live_service()?;
        if self.is_attached() { service.check().map(|()| service.stats()) } else { Ok(service.stats()) }
    }

    pub fn method_times(&self) -> Result<Vec<MethodTime>> {
        Ok(self.connection.live_service()?.method_times())
    }

    pub fn write_timeline(&self, to: impl std::io::Write) -> Result<()> {
        self.connection.write_timeline(to)
    }
}
