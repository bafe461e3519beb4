//! One method for many items, with the ring kept full.

use std::collections::VecDeque;
use std::sync::Arc;

use bytemuck::Pod;
use dwell_shared::transport::Route;

use super::connection::Connection;
use super::ticket::Ticket;
use crate::Result;
use crate::endpoint::{Batch, MOST_BATCHES, PackedRequest};

/// Uncollected requests to a block handler. That is as many as a ring holds.
const WINDOW: usize = dwell_shared::ring::RING_LINES;

/// Sends a packet for each item.
pub fn by_packets<I, R: Pod>(
    connection: &Arc<Connection>,
    route: Route,
    items: impl Iterator<Item = I>,
    pack: impl Fn(I, &mut [u8]),
) -> Result<Vec<R>> {
    connection.live_service()?;
    let mut replies = Vec::new();
    let mut tickets = VecDeque::<Ticket<R>>::new();
    let mut request = PackedRequest::new(route, &vec![0; route.1.fixed_bytes()], &[]);
    let timeout = connection.allocation_timeout();
    for item in items {
        pack(item, &mut request.bytes);
        let id = connection.send(route.1, |channel| channel.submit(&mut request, timeout))?;
        tickets.push_back(Ticket::new(connection.clone(), id, route.1, |slot, _| {
            Ok(bytemuck::pod_read_unaligned(slot.reply()))
        }));
        if tickets.len() > WINDOW {
            replies.extend(tickets.pop_front().map(Ticket::wait).transpose()?);
        }
    }
    tickets.into_iter().try_for_each(|ticket| ticket.wait().map(|reply| replies.push(reply)))?;
    Ok(replies)
}

/// Fills one batch while the device works on those before it.
#[inline]
pub fn by_batches<I, R: Pod>(
    connection: &Arc<Connection>,
    route: Route,
    mut items: impl Iterator<Item = I>,
    pack: impl Fn(I, &mut [u8]),
) -> Result<Vec<R>> {
    let mut replies = Vec::new();
    let mut tickets = VecDeque::new();
    // An iterator's length is a hint, and may be endless.
    let _ = replies.try_reserve(items.size_hint().0);
    loop {
        let spare = connection.channel()?.take_spare_batch();
        let mut batch = Batch::reuse(spare, &connection.service.device, route, connection.allocation_timeout())?;
        batch.fill(items.by_ref(), &pack);
        let last = !batch.is_full();
        if batch.len() > 0 {
            tickets.push_back(submit(connection, batch)?);
        } else {
            connection.channel()?.add_spare_batch(batch);
        }
        while tickets.len() > if last { 0 } else { MOST_BATCHES - 1 }
            && let Some(ticket) = tickets.pop_front()
        {
            let batch = ticket.wait()?;
            match size_of::<R>() {
                0 => replies.resize(replies.len() + batch.len(), R::zeroed()),
                _ => replies.extend_from_slice(bytemuck::cast_slice(batch.replies())),
            }
            connection.channel()?.add_spare_batch(batch);
        }
        if last {
            return Ok(replies);
        }
    }
}

fn submit(connection: &Arc<Connection>, batch: Box<Batch>) -> Result<Ticket<Box<Batch>>> {
    let method = batch.route.1;
    let mut batch = Some(batch);
    let id = connection.send(method, |channel| Ok(channel.submit_batch(&mut batch)))?;
    Ok(Ticket::new(connection.clone(), id, method, |slot, _| Ok(slot.take_batch())))
}
