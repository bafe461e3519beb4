//! Copies between the caller's memory and the device's.
//!
//! A driver call can block for good, so the copier's thread makes it. The caller can give up first, so that thread never
//! has the caller's memory: the bytes pass through pinned blocks. The driver would stage pageable memory in the same way.

use std::collections::VecDeque;
use std::sync::mpsc;
use std::{slice, thread};

use super::allocation::Allocation;
use super::{Memory, pool};
use crate::backend::Space;
use crate::clearance::Scope;
use crate::driver_thread::{PATIENCE, Pending};
use crate::{Error, Result};

const CHUNK: usize = pool::PIECE;
/// The caller works on one chunk while the device works on another.
const IN_FLIGHT: usize = 2;
/// One core empties pinned blocks at half the rate of the driver's own copy, so a download of this size has helpers.
const HELPED_FROM: usize = 8 * CHUNK;
const HELPERS: usize = 3;

/// A pinned block, and how much of it a chunk takes.
struct Staging(Allocation, usize);

impl Staging {
    fn new(memory: &Memory, bytes: usize) -> Result<Self> {
        Ok(Self(Allocation::take(memory.device(), Space::Pinned, CHUNK, PATIENCE)?.0, bytes))
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the block is host memory of at least that length, which the system zeroed once and nothing else has.
        unsafe { slice::from_raw_parts_mut(self.0.address as *mut u8, self.1) }
    }
}

/// Copies `from` into device memory, `offset` bytes from its start. A chunk that outlives a timeout has the memory on
/// loan, for writing if `is_sole`.
///
/// # Safety
///
/// The bytes must fit, and nothing may be using them that a race would harm.
pub unsafe fn upload(memory: &Memory, offset: usize, from: &[u8], is_sole: bool) -> Result<()> {
    let finish = |chunk: Pending<()>| chunk.wait("a copy to the device", PATIENCE);
    let mut in_flight = VecDeque::new();
    for (chunk, to) in from.chunks(CHUNK).zip((memory.span().address + offset as u64..).step_by(CHUNK)) {
        if in_flight.len() == IN_FLIGHT {
            in_flight.pop_front().map(finish).transpose()?;
        }
        let mut staging = Staging::new(memory, chunk.len())?;
        staging.bytes().copy_from_slice(chunk);
        let loan = memory.lend(is_sole);
        in_flight.push_back(memory.device().0.copier.submit(Scope::Exclusive, move |backend| {
            let _loan = loan;
            // SAFETY: the caller vouched for the place, and the loan keeps it.
            unsafe { backend.upload(to, staging.bytes()) }
        }));
    }
    in_flight.into_iter().try_for_each(finish)
}

/// Fills `to` from device memory, `offset` bytes from its start.
///
/// # Safety
///
/// As for [`upload`].
pub unsafe fn download(memory: &Memory, offset: usize, to: &mut [u8]) -> Result<()> {
    let helpers = if to.len() >= HELPED_FROM { HELPERS } else { 0 };
    thread::scope(|scope| {
        // The helpers only move bytes, so every wait for the driver is still the caller's.
        let start_helper = |_| {
            let (sender, chunks) = mpsc::sync_channel(1);
            let help = move || chunks.into_iter().for_each(unstage);
            let thread = thread::Builder::new().name("dwell-unstage".into()).spawn_scoped(scope, help);
            thread.map(|_| sender).map_err(Error::system("start a thread for a copy"))
        };
        let helpers = (0..helpers).map(start_helper).collect::<Result<Vec<_>>>()?;
        let mut helpers = helpers.iter().cycle();
        let mut finish = |(chunk, staging): (_, Pending<Staging>)| {
            let filled = (chunk, staging.wait("a copy from the device", PATIENCE)?);
            match helpers.next() {
                Some(helper) => helper.send(filled).expect("a helper lasts until its sender has gone"),
                None => unstage(filled),
            }
            Ok(())
        };
        let mut in_flight = VecDeque::new();
        for (chunk, from) in to.chunks_mut(CHUNK).zip((memory.span().address + offset as u64..).step_by(CHUNK)) {
            if in_flight.len() == IN_FLIGHT {
                in_flight.pop_front().map(&mut finish).transpose()?;
            }
            let mut staging = Staging::new(memory, chunk.len())?;
            let loan = memory.lend(false);
            let filled = memory.device().0.copier.submit(Scope::Exclusive, move |backend| {
                let _loan = loan;
                // SAFETY: the chunk lies within the buffer, which the loan keeps alive and unwritten.
                unsafe { backend.download(staging.bytes(), from) }.map(|()| staging)
            });
            in_flight.push_back((chunk, filled));
        }
        in_flight.into_iter().try_for_each(finish)
    })
}

fn unstage((chunk, mut staging): (&mut [u8], Staging)) {
    chunk.copy_from_slice(staging.bytes());
}
