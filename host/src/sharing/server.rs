//! The owner's side: starting a service that is shared, and the thread that accepts its attachers.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use memmap2::MmapRaw;

use super::listener::Listener;
use super::{segment, session};
use crate::memory::PinnedMapping;
use crate::service::{ServiceOwner, ServicePlan, SharedParts, StartedService};
use crate::{Error, Result};

/// How often the thread looks whether the service has ended.
const TICK: Duration = Duration::from_millis(100);

/// Starts a service, and shares it if its options say so. Attachers that come early wait until it has begun.
pub fn start(plan: ServicePlan) -> Result<ServiceOwner> {
    let Some(path) = plan.options().share.clone() else { return plan.start(None) };
    let refuse =
        |error: io::Error| Error::Sharing { what: "share a service at", path: path.clone(), reason: error.to_string() };
    if plan.listing().is_raw() {
        return Err(refuse(io::Error::other("it is a raw kernel, which has no rings for clients")));
    }
    let timeout = plan.options().timeout;
    let (listener, socket) = Listener::bind(&path, timeout).map_err(refuse)?;
    let segment = segment::create(plan.listing()).map_err(refuse)?;
    let pinned = Arc::new(PinnedMapping::pin(plan.device(), MmapRaw::map_raw(&segment).map_err(refuse)?, timeout)?);
    // SAFETY: `pinned` owns the segment's mapping.
    let (mailbox, counters) = unsafe { segment::parts(pinned.address(), pinned) };
    let owner = plan.start(Some(SharedParts { mailbox, counters, socket }))?;

    let service = owner.0.clone();
    let thread = thread::Builder::new().name("dwell-listener".into());
    thread.spawn(move || accept_all(&listener, &service, &Arc::new(segment))).map_err(refuse)?;
    Ok(owner)
}

fn accept_all(listener: &Listener, service: &Arc<StartedService>, segment: &Arc<File>) {
    while service.lifecycle.check().is_ok() {
        match listener.accept(TICK) {
            Ok(Some(socket)) => {
                let service = service.clone();
                let segment = segment.clone();
                // Without a thread the socket closes, and the attacher reports that.
                let _ = thread::Builder::new()
                    .name("dwell-attacher".into())
                    .spawn(move || session::serve(socket, &service, &segment));
            }
            Ok(None) => {}
            // The process may be out of descriptors for a while. The attacher has a timeout.
            Err(_) => thread::sleep(TICK),
        }
    }
}
