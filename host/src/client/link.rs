//! A service as its clients reach it, in the process that owns it or in one that is attached.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dwell_shared::mailbox::Awaiting;
use dwell_shared::steps;

use crate::driver::{DeviceRef, Resident};
use crate::endpoint::Endpoint;
use crate::mailbox::MailboxView;
use crate::service::{self, Description, StartedService};
use crate::sharing::Attachment;
use crate::{Error, MethodTime, Result, Stats};

enum LinkSide {
    Owner(Arc<StartedService>),
    Attacher(Arc<Attachment>),
}

pub struct ServiceLink {
    pub device: DeviceRef,
    /// Whether the service runs on a core of the host's.
    pub is_simulated: bool,
    pub description: Arc<Description>,
    pub mailbox: MailboxView,
    pub endpoint: Arc<Endpoint>,
    side: LinkSide,
}

impl ServiceLink {
    pub fn to_own(service: &Arc<StartedService>) -> Self {
        let StartedService { device, description, mailbox, endpoint, .. } = &**service;
        Self::new(device, description, mailbox, endpoint, LinkSide::Owner(service.clone()))
    }

    pub fn to_attached(attachment: &Arc<Attachment>) -> Self {
        let Attachment { device, description, mailbox, endpoint, .. } = &**attachment;
        Self::new(device, description, mailbox, endpoint, LinkSide::Attacher(attachment.clone()))
    }

    fn new(
        device: &DeviceRef,
        description: &Arc<Description>,
        mailbox: &MailboxView,
        endpoint: &Arc<Endpoint>,
        side: LinkSide,
    ) -> Self {
        Self {
            device: device.clone(),
            is_simulated: device.properties().simulated,
            description: description.clone(),
            mailbox: mailbox.clone(),
            endpoint: endpoint.clone(),
            side,
        }
    }

    pub fn name(&self) -> &str {
        self.description.name()
    }

    #[inline(always)]
    pub fn is_attached(&self) -> bool {
        matches!(self.side, LinkSide::Attacher(_))
    }

    /// The service, if this process owns it. `what` is what only an owner can do.
    pub fn owned(&self, what: &'static str) -> Result<&StartedService> {
        match &self.side {
            LinkSide::Owner(service) => Ok(service),
            LinkSide::Attacher(_) => Err(Error::NotOwner { what }),
        }
    }

    /// As [`Endpoint::join`].
    pub fn join(&self, timeout: Duration) -> (usize, bool) {
        match &self.side {
            LinkSide::Owner(_) => self.endpoint.join(),
            LinkSide::Attacher(attachment) => attachment.join(timeout),
        }
    }

    /// Fails with the cause if the service has ended.
    pub fn check(&self) -> Result<()> {
        match &self.side {
            LinkSide::Owner(service) => service.lifecycle.check(),
            LinkSide::Attacher(attachment) => attachment.check(),
        }
    }

    /// The same for a caller that awaits a reply, which can still come for a moment after the end.
    pub fn check_for_caller(&self) -> Result<()> {
        match &self.side {
            LinkSide::Owner(service) => service.lifecycle.check_for_caller(),
            LinkSide::Attacher(attachment) => attachment.check(),
        }
    }

    /// Whether it has ended, and the device has finished with it.
    pub fn is_retired(&self) -> bool {
        match &self.side {
            LinkSide::Owner(service) => service.lifecycle.is_retired(),
            LinkSide::Attacher(attachment) => attachment.is_retired(),
        }
    }

    #[inline(always)]
    pub fn is_parked(&self) -> bool {
        self.endpoint.counters().parked.load(Relaxed) != 0
    }

    /// Says that a client is waiting, which ends or puts off parking.
    #[cold]
    pub fn note_waiting_client(&self) {
        match &self.side {
            LinkSide::Owner(service) => service.lifecycle.note_waiting_client(),
            LinkSide::Attacher(attachment) => attachment.wake_if_parked(),
        }
    }

    /// Sees to it that a request which has been sent, and which nobody waits for, still runs.
    #[inline]
    pub fn wake_if_parked(&self) {
        if steps::must_wake(&self.endpoint.counters().parked) {
            self.note_waiting_client();
        }
    }

    /// What the service is doing, if that is keeping it from taking requests.
    pub fn hindrance(&self) -> Option<String> {
        match &self.side {
            LinkSide::Owner(service) => service.hindrance(),
            LinkSide::Attacher(attachment) => attachment.hindrance(),
        }
    }

    /// What the flow in a client's slot was last seen to wait for.
    pub fn awaited_by(&self, client: usize, id: u32) -> Option<String> {
        service::awaited_by(&self.description, &self.mailbox, client, id)
    }

    pub fn flows_awaiting_callbacks(&self) -> usize {
        self.mailbox.flows().filter(|flow| flow.what == Awaiting::CALLBACK).count()
    }

    /// Passes on the log lines that have come. They are the owner's to read.
    pub fn read_log(&self) {
        if let LinkSide::Owner(service) = &self.side {
            service.log.read();
        }
    }

    pub fn stats(&self) -> Stats {
        match &self.side {
            LinkSide::Owner(service) => Stats::of(service),
            LinkSide::Attacher(attachment) => {
                let stats = Stats::of_endpoint(&self.description, &self.endpoint, &self.mailbox);
                Stats { resident: stats.resident && attachment.check().is_ok(), ..stats }
            }
        }
    }

    pub fn method_times(&self) -> Vec<MethodTime> {
        MethodTime::of_each(&self.description, &self.mailbox)
    }
}
