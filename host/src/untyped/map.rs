//! One method for many items, whose arguments come as one array each.

use std::ops::Range;
use std::time::Duration;

use dwell_shared::manifest::Method;
use dwell_shared::transport::Route;
use smallvec::SmallVec;

use super::client::Untyped;
use crate::Result;
use crate::client::map;
use crate::endpoint::{Batch, Decode};

impl Untyped {
    /// Calls a method once for each of `items`, and fills `replies` in their order.
    ///
    /// # Safety
    ///
    /// The method must take and return only values. Each column must hold its argument once, or once for each item, and
    /// `replies` must be as long as that many replies.
    pub unsafe fn map(
        &self,
        route: Route,
        columns: &[&[u8]],
        items: usize,
        mut replies: &mut [u8],
        timeout: Duration,
    ) -> Result<()> {
        let Route(_, method) = route;
        let mut append = |bytes: &[u8]| {
            replies.split_off_mut(..bytes.len()).expect("there is room for every reply").copy_from_slice(bytes);
            true
        };
        if method.per_lane {
            let mut sent = 0;
            let fill = |batch: &mut Batch| {
                let (count, requests) = batch.extend(items - sent);
                interleave(method, columns, sent..sent + count, requests, method.stride());
                sent += count;
            };
            return map::by_batches(&self.connection, route, timeout, fill, |batch| append(batch.replies()));
        }
        let pack = |item, request: &mut [u8]| interleave(method, columns, item..item + 1, request, request.len());
        let decode: Decode<SmallVec<[u8; 128]>> = |reply| Ok(SmallVec::from_slice(reply.bytes()));
        map::by_packets(&self.connection, route, timeout, 0..items, pack, decode, |reply| append(&reply))
    }
}

/// Writes the requests of some items, `stride` bytes apart.
fn interleave(method: &Method, columns: &[&[u8]], items: Range<usize>, requests: &mut [u8], stride: usize) {
    for (index, (column, field)) in columns.iter().zip(method.arguments).enumerate() {
        let size = field.size;
        if size == 0 || items.is_empty() {
            continue;
        }
        let step = if column.len() == size { 0 } else { size };
        let from = &column[items.start * step..];
        let to = &mut requests[method.offset(index)..];
        // A copy of a constant size is one instruction, where any other is a call.
        match size {
            _ if step == stride => to.copy_from_slice(&from[..to.len()]),
            4 => scatter(from, step, to, stride, 4),
            8 => scatter(from, step, to, stride, 8),
            _ => scatter(from, step, to, stride, size),
        }
    }
}

/// Copies values of `size` bytes that are `step` apart to places that are `stride` apart.
#[inline(always)]
fn scatter(from: &[u8], step: usize, to: &mut [u8], stride: usize, size: usize) {
    for (item, place) in to.chunks_mut(stride).enumerate() {
        place[..size].copy_from_slice(&from[item * step..][..size]);
    }
}
