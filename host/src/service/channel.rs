//! One client's pair of rings, and the call that goes over it.
//!
//! A channel has one request in flight at most, so neither ring can fill.

use std::mem::MaybeUninit;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use bytemuck::Pod;
use dwell_shared::manifest::{Kind, Method};
use dwell_shared::packet::{Header, MAX_INLINE};
use dwell_shared::ring::{Receiver, Sender};
use dwell_shared::transport::Argument;

use super::core::Core;
use super::wait::Waiter;
use crate::buffer::{Loan, Memory};
use crate::{Error, Result};

/// Looks at the reply ring before a caller leaves the fast path: some tens of microseconds.
const SPINS: u32 = 1 << 13;

/// Aligned so that two clients share no cache line.
#[derive(Default)]
#[repr(align(128))]
pub struct Channel {
    requests: Sender,
    replies: Receiver,
    /// The id of the last request.
    id: u32,
    /// The length of the reply to a request whose caller has given up.
    owed: Option<usize>,
    /// That request's buffers.
    loans: Vec<Loan>,
}

impl Channel {
    /// The device must have finished with the abandoned request.
    pub fn release_loans(&mut self) {
        self.loans.clear();
    }
}

/// A call in progress.
pub struct Call<'a> {
    pub core: &'a Core,
    pub client: usize,
    pub number: u16,
    pub method: &'static Method,
    pub arguments: &'a [Argument<'a, Memory>],
    pub timeout: Duration,
}

impl Call<'_> {
    /// Until it has spun for a while, this allocates nothing and calls neither the driver nor the system.
    #[inline(always)]
    pub fn make<R: Pod>(&self) -> Result<R> {
        let Self { core, client, number, method, .. } = *self;
        let mut packet = [MaybeUninit::uninit(); MAX_INLINE];
        let request = self.pack(&mut packet)?;
        let (requests, replies, bell) = core.mailbox.client(client);
        let channel = &mut *core.channels[client].lock();
        let mut waiter = None;
        if channel.owed.is_some() || core.ended.get().is_some() {
            self.await_turn(channel, waiter.insert(Waiter::new(self.timeout)))?;
        }

        let buffers = self.arguments.iter().any(|argument| matches!(argument, Argument::Buffer(_)));
        if buffers {
            // Pairs with the supervisor's fence before a handler that takes buffers.
            fence(Ordering::Release);
        }
        channel.id = Header::next_id(channel.id);
        bell.store(channel.requests.send(requests, number, channel.id, request), Ordering::Release);

        let mut reply = R::zeroed();
        let mut spins = if core.simulated { 0 } else { SPINS };
        let header = loop {
            if let Some(header) = channel.replies.try_receive(replies, bytemuck::bytes_of_mut(&mut reply)) {
                break header;
            }
            if spins > 0 && !core.parked.load(Ordering::Relaxed) {
                spins -= 1;
                continue;
            }
            let mut late = R::zeroed();
            let header = self.await_reply(channel, bytemuck::bytes_of_mut(&mut late), waiter)?;
            reply = late;
            break header;
        };
        if buffers {
            // Pairs with the supervisor's fence before the reply of a handler that writes buffers.
            fence(Ordering::Acquire);
        }
        let expected = Header { method: number, bytes: size_of::<R>() as u16, id: channel.id };
        assert!(header == expected, "the reply to `{}` belongs to another request", method.name);
        Ok(reply)
    }

    /// Lays the arguments out as the manifest says.
    #[inline(always)]
    fn pack<'p>(&self, packet: &'p mut [MaybeUninit<u8>; MAX_INLINE]) -> Result<&'p [u8]> {
        let mut end = 0;
        for (argument, field) in self.arguments.iter().zip(self.method.arguments) {
            let span;
            let bytes = match argument {
                Argument::Inline(bytes) => bytes,
                Argument::Buffer(memory) => {
                    span = memory.claim(&self.core.device, field.kind == Kind::Write)?;
                    bytemuck::bytes_of(&span)
                }
            };
            let start = field.place(end);
            if start + bytes.len() > MAX_INLINE {
                return Err(Error::TooLarge {
                    method: self.method.name,
                    bytes: start + bytes.len(),
                    limit: MAX_INLINE,
                });
            }
            packet[end..start].fill(MaybeUninit::new(0));
            end = start + bytes.len();
            packet[start..end].write_copy_of_slice(bytes);
        }
        // SAFETY: the arguments and the padding between them have been written.
        Ok(unsafe { packet[..end].assume_init_ref() })
    }

    /// Waits for the reply to an abandoned request, so that it reaches nobody.
    #[cold]
    fn await_turn(&self, channel: &mut Channel, waiter: &Waiter) -> Result<()> {
        loop {
            self.core.check()?;
            if self.core.settle(self.client, channel) {
                return Ok(());
            }
            self.core.attend();
            waiter.pause(|| format!("{} was not sent: an earlier call", self.describe()))?;
        }
    }

    /// The slow path. It sees to a parked service, and notices a dead one.
    #[cold]
    fn await_reply(&self, channel: &mut Channel, reply: &mut [u8], waiter: Option<Waiter>) -> Result<Header> {
        let (core, waiter) = (self.core, waiter.unwrap_or_else(|| Waiter::new(self.timeout)));
        let mut going = Ok(());
        loop {
            // A reply that came before the end still counts.
            if let Some(header) = channel.replies.try_receive(core.mailbox.client(self.client).1, reply) {
                return Ok(header);
            }
            if let Err(error) = going {
                self.abandon(channel, reply.len());
                return Err(error);
            }
            core.attend();
            going = waiter.pause(|| self.describe()).and_then(|()| core.check_for_caller());
        }
    }

    fn abandon(&self, channel: &mut Channel, reply_bytes: usize) {
        channel.owed = Some(reply_bytes);
        self.core.abandoned.fetch_or(1 << self.client, Ordering::Relaxed);
        // The keeper retires the service and then takes each channel's lock, so it misses no loan.
        for (argument, field) in self.arguments.iter().zip(self.method.arguments) {
            if let (Argument::Buffer(memory), false) = (argument, self.core.is_retired()) {
                channel.loans.push(memory.lend(field.kind == Kind::Write));
            }
        }
    }

    fn describe(&self) -> String {
        let paused = if self.core.control.lock().paused { " on a paused service" } else { "" };
        format!("`{}::{}`{paused}", self.core.listing.name, self.method.name)
    }
}

impl Core {
    /// Like `check`, but a stop lets the running handler finish and reply.
    fn check_for_caller(&self) -> Result<()> {
        match self.check() {
            Err(Error::Stopped { .. }) if !self.is_retired() && self.mailbox.entered() > self.mailbox.left() => Ok(()),
            other => other,
        }
    }

    /// Discards the reply to an abandoned request if it has come, and says whether none is owed.
    fn settle(&self, client: usize, channel: &mut Channel) -> bool {
        let Some(bytes) = channel.owed else { return true };
        if channel.replies.try_receive(self.mailbox.client(client).1, &mut [0; MAX_INLINE][..bytes]).is_none() {
            return false;
        }
        fence(Ordering::Acquire);
        channel.owed = None;
        channel.release_loans();
        self.abandoned.fetch_and(!(1 << client), Ordering::Relaxed);
        true
    }

    /// Gives buffers back without waiting for their clients' next calls.
    pub(super) fn settle_abandoned(&self) {
        let abandoned = self.abandoned.load(Ordering::Relaxed);
        for (client, channel) in self.channels.iter().enumerate().filter(|(client, _)| abandoned >> client & 1 == 1) {
            channel.try_lock().map(|mut channel| self.settle(client, &mut channel));
        }
    }
}
