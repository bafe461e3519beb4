//! One method for many items, with the ring kept full.
//!
//! No error from here says that its request never ran, since earlier items may have.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;
use dwell_shared::transport::Route;

use super::connection::Connection;
use super::ticket::Ticket;
use crate::Result;
use crate::endpoint::{Batch, Decode, MOST_BATCHES, PackedRequest};

/// Uncollected requests to a block handler. That is as many as a ring holds.
const WINDOW: usize = dwell_shared::ring::RING_LINES;

/// Hands `take` the replies to the items, each of which `pack` writes as a request. Those of a lane handler come a batch at a
/// time, where the device wrote them.
#[inline(always)]
pub fn in_chunks<I, R: Pod>(
    connection: &Arc<Connection>,
    route: Route,
    items: impl Iterator<Item = I>,
    pack: impl Fn(I, &mut [u8]),
    mut take: impl FnMut(&[R]) -> Result<()>,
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
    let fill = |batch: &mut Batch| rest = rest.take().map(|items| batch.fill(route.1.stride(), items, &pack));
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
    mut take: impl FnMut(R) -> Result<()>,
) -> Result<()> {
    connection.live_service()?;
    let mut tickets = VecDeque::new();
    let mut request = PackedRequest::new(route, &vec![0; route.1.fixed_bytes()], &[]);
    let allocation_timeout = connection.allocation_timeout();
    for item in items {
        pack(item, &mut request.bytes);
        let id = connection.send(route.1, timeout, |channel| channel.submit(&mut request, allocation_timeout));
        tickets.push_back(Ticket::new(connection.clone(), may_have_run(id)?, route.1, decode));
        if tickets.len() > WINDOW
            && let Some(ticket) = tickets.pop_front()
        {
            take(may_have_run(ticket.wait_within(timeout))?)?;
        }
    }
    may_have_run(tickets.into_iter().try_for_each(|ticket| ticket.wait_within(timeout).and_then(&mut take)))
}

/// Has `fill` fill one batch while the device works on those before it, until it leaves one with room. It hands the
/// answered batches to `take` in order. `timeout` is for each wait.
#[inline(always)]
pub fn by_batches(
    connection: &Arc<Connection>,
    route: Route,
    timeout: Duration,
    mut fill: impl FnMut(&mut Batch),
    mut take: impl FnMut(&Batch) -> Result<()>,
) -> Result<()> {
    let mut tickets = VecDeque::new();
    loop {
        let spare = connection.channel()?.take_spare_batch();
        let mut batch = Batch::reuse(spare, &connection.service.device, route, connection.allocation_timeout())?;
        fill(&mut batch);
        let last = !batch.is_full();
        if batch.len() > 0 {
            tickets.push_back(may_have_run(submit(connection, batch, timeout))?);
        } else {
            connection.channel()?.add_spare_batch(batch);
        }
        while tickets.len() > if last { 0 } else { MOST_BATCHES - 1 }
            && let Some(ticket) = tickets.pop_front()
        {
            let batch = may_have_run(ticket.wait_within(timeout))?;
            take(&batch)?;
            connection.channel()?.add_spare_batch(batch);
        }
        if last {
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

#[inline]
fn may_have_run<T>(result: Result<T>) -> Result<T> {
    result.map_err(|error| error.with_never_ran(false))
}
