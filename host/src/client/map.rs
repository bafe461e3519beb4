//! One method for many items, with the ring kept full.
//!
//! No error from here says that its request never ran, since earlier items may have. Each `take` returns whether to go on. If
//! it does not, the requests that are under way still run, and their replies are discarded.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;
use dwell_shared::transport::Route;

use super::connection::Connection;
use super::ticket::Ticket;
use crate::endpoint::{Batch, Decode, MOST_BATCHES, PackedRequest};
use crate::{Error, Result};

/// Uncollected requests to a block handler. That is as many as a ring holds.
const WINDOW: usize = dwell_shared::ring::RING_LINES;

/// Hands `take` the replies to the items, each of which `pack` writes as a request. Those of a lane handler come a batch at a
/// time, where the device wrote them.
#[inline(always)]
pub fn in_chunks<I, R: Pod>(
    connection: &Arc<Connection>,
    route: Route,
    stride: usize,
    items: impl Iterator<Item = I>,
    pack: impl Fn(I, &mut [u8]),
    mut take: impl FnMut(&[R]) -> bool,
) -> Result<()> {
    let timeout = connection.timeout();
    if !route.1.per_lane {
        let decode: Decode<R> = |reply| Ok(reply.value());
        return by_packets(connection, route, timeout, items, pack, decode, |reply| take(&[reply]));
    }
    let take = |batch: &Batch| match size_of::<R>() {
        0 => take(&bytemuck::zeroed_slice_box(batch.len())),
        _ => take(bytemuck::cast_slice(batch.replies())),
    };
    let mut rest = Some(items);
    let fill = |batch: &mut Batch| rest = rest.take().map(|items| batch.fill(stride, items, &pack));
    by_batches(connection, route, timeout, fill, take)
}

/// Sends a packet for each item, and hands the replies to `take` in order. `timeout` is for each wait.
pub fn by_packets<I, R>(
    connection: &Arc<Connection>,
    route: Route,
    timeout: Duration,
    items: impl Iterator<Item = I>,
    pack: impl Fn(I, &mut [u8]),
    decode: Decode<R>,
    mut take: impl FnMut(R) -> bool,
) -> Result<()> {
    connection.live_service()?;
    let mut window = Window::new(timeout);
    let mut request = PackedRequest::new(route, &vec![0; route.1.fixed_bytes()], &[]);
    let allocation_timeout = connection.allocation_timeout();
    for item in items {
        pack(item, &mut request.bytes);
        match connection.send(route.1, timeout, |channel| channel.submit(&mut request, allocation_timeout)) {
            Ok(id) => window.tickets.push_back(Ticket::new(connection.clone(), id, route.1, decode)),
            Err(error) => return window.end_after(error, take),
        }
        if !window.shrink_to(WINDOW, &mut take)? {
            return Ok(());
        }
    }
    window.shrink_to(0, take).map(drop)
}

/// Has `fill` fill one batch while the device works on those before it, until it leaves one with room. It hands the
/// answered batches to `take` in order. `timeout` is for each wait.
#[inline(always)]
pub fn by_batches(
    connection: &Arc<Connection>,
    route: Route,
    timeout: Duration,
    mut fill: impl FnMut(&mut Batch),
    mut take: impl FnMut(&Batch) -> bool,
) -> Result<()> {
    let mut window = Window::new(timeout);
    let mut take_and_reuse = |batch: Box<Batch>| {
        let goes_on = take(&batch);
        // A forked child has no channel, which the next step reports.
        if let Ok(mut channel) = connection.channel() {
            channel.add_spare_batch(batch);
        }
        goes_on
    };
    loop {
        let spare = connection.channel()?.take_spare_batch();
        let mut batch = match Batch::reuse(spare, &connection.service.device, route, connection.allocation_timeout()) {
            Ok(batch) => batch,
            Err(error) => return window.end_after(error, take_and_reuse),
        };
        fill(&mut batch);
        let is_last = !batch.is_full();
        if batch.len() == 0 {
            connection.channel()?.add_spare_batch(batch);
        } else {
            match submit(connection, batch, timeout) {
                Ok(ticket) => window.tickets.push_back(ticket),
                Err(error) => return window.end_after(error, take_and_reuse),
            }
        }
        let goes_on = window.shrink_to(if is_last { 0 } else { MOST_BATCHES - 1 }, &mut take_and_reuse)?;
        if is_last || !goes_on {
            return Ok(());
        }
    }
}

fn submit(connection: &Arc<Connection>, batch: Box<Batch>, timeout: Duration) -> Result<Ticket<Box<Batch>>> {
    let method = batch.route.1;
    let mut batch = Some(batch);
    let id = connection.send(method, timeout, |channel| Ok(channel.submit_batch(&mut batch)))?;
    Ok(Ticket::new(connection.clone(), id, method, |reply| Ok(reply.take_batch())))
}

/// The requests that are under way, oldest first.
struct Window<R> {
    tickets: VecDeque<Ticket<R>>,
    timeout: Duration,
}

impl<R> Window<R> {
    fn new(timeout: Duration) -> Self {
        Self { tickets: VecDeque::new(), timeout }
    }

    /// Hands over the oldest replies until `most` requests are left, and returns whether to go on.
    #[inline(always)]
    fn shrink_to(&mut self, most: usize, mut take: impl FnMut(R) -> bool) -> Result<bool> {
        while self.tickets.len() > most
            && let Some(ticket) = self.tickets.pop_front()
        {
            if !take(ticket.wait_within(self.timeout).map_err(may_have_run)?) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Hands over the replies that have come, once a further request could not be sent. A timeout is then that of the oldest
    /// request without one, which may still run.
    #[cold]
    fn end_after(mut self, error: Error, mut take: impl FnMut(R) -> bool) -> Result<()> {
        while self.tickets.front().is_some_and(Ticket::is_ready) {
            if !self.shrink_to(self.tickets.len() - 1, &mut take)? {
                return Ok(());
            }
        }
        Err(may_have_run(match (self.tickets.front(), error) {
            (Some(oldest), Error::Timeout { after, .. }) => oldest.time_out(after),
            (_, error) => error,
        }))
    }
}

fn may_have_run(error: Error) -> Error {
    error.with_never_ran(false)
}
