//! Copies between the caller's memory and the device's.
//!
//! A driver call can block for good, so a driver thread makes it. The caller can give up first, so that thread never
//! has the caller's memory: the bytes pass through pinned blocks. The driver would stage pageable memory in the same way.

use std::collections::VecDeque;
use std::sync::mpsc;
use std::{slice, thread};

use super::allocation::Allocation;
use super::range::{BufferAccess, Memory};
use crate::backend::MemorySpace;
use crate::driver::{DRIVER_TIMEOUT, PendingJob, Scope, pool};
use crate::{Error, Result};

const CHUNK: usize = pool::PIECE;
/// The caller works on one chunk while the device works on another.
const IN_FLIGHT: usize = 2;
/// One core empties pinned blocks at half the rate of the driver's own copy, so a download of this size has helpers.
const HELPED_FROM: usize = 8 * CHUNK;
const HELPERS: usize = 3;

/// A pinned block that one chunk passes through.
struct Staging {
    block: Allocation,
    len: usize,
}

impl Staging {
    fn new(memory: &Memory, len: usize) -> Result<Self> {
        Ok(Self { block: Allocation::take(memory.device(), MemorySpace::Pinned, CHUNK, DRIVER_TIMEOUT)?, len })
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the block is host memory of at least that length, which the system zeroed once and nothing else has.
        unsafe { slice::from_raw_parts_mut(self.block.address as *mut u8, self.len) }
    }
}

/// Copies `from` into device memory, `offset` bytes from its start. A chunk that outlives a timeout has the memory on
/// loan, with `access`.
///
/// # Safety
///
/// The bytes must fit, and nothing may be using them that a race would harm.
pub unsafe fn upload(memory: &Memory, offset: usize, from: &[u8], access: BufferAccess) -> Result<()> {
    let finish = |chunk: PendingJob<()>| chunk.wait("a copy to the device", DRIVER_TIMEOUT);
    let mut in_flight = VecDeque::new();
    for (chunk, to) in from.chunks(CHUNK).zip((memory.span().address + offset as u64..).step_by(CHUNK)) {
        if in_flight.len() == IN_FLIGHT {
            in_flight.pop_front().map(finish).transpose()?;
        }
        let mut staging = Staging::new(memory, chunk.len())?;
        staging.bytes().copy_from_slice(chunk);
        let loan = memory.lend(access);
        in_flight.push_back(memory.device().copying_thread.submit(Scope::Exclusive, move |backend| {
            let _loan = loan;
            // SAFETY: the chunk lies within the buffer, which the loan keeps alive and free of conflicting uses.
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
        let mut finish = |(chunk, staging): (_, PendingJob<Staging>)| {
            let filled = (chunk, staging.wait("a copy from the device", DRIVER_TIMEOUT)?);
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
            let loan = memory.lend(BufferAccess::Shared);
            let filled = memory.device().copying_thread.submit(Scope::Exclusive, move |backend| {
                let _loan = loan;
                // SAFETY: the chunk lies within the buffer, which the loan keeps alive and unwritten.
                unsafe { backend.download(staging.bytes(), from) }.map(|()| staging)
            });
            in_flight.push_back((chunk, filled));
        }
        in_flight.into_iter().try_for_each(finish)
    })
}

/// Copies `from` to the start of memory of either kind.
///
/// # Safety
///
/// The bytes must fit, and nothing else may be using them.
pub unsafe fn write(memory: &Memory, from: &[u8]) -> Result<()> {
    // SAFETY: `write` requires that they fit and are unused, and mapped memory is the host's.
    unsafe {
        if !memory.is_mapped() {
            return upload(memory, 0, from, BufferAccess::Exclusive);
        }
        slice::from_raw_parts_mut(memory.address() as *mut u8, from.len()).copy_from_slice(from);
    }
    Ok(())
}

/// Fills `to` from the start of memory of either kind.
///
/// # Safety
///
/// The bytes must be there, and nothing may be writing them.
pub unsafe fn read(memory: &Memory, to: &mut [u8]) -> Result<()> {
    // SAFETY: `read` requires that they are there and stay unchanged, and mapped memory is the host's.
    unsafe {
        if !memory.is_mapped() {
            return download(memory, 0, to);
        }
        to.copy_from_slice(slice::from_raw_parts(memory.address() as *const u8, to.len()));
    }
    Ok(())
}

fn unstage((chunk, mut staging): (&mut [u8], Staging)) {
    chunk.copy_from_slice(staging.bytes());
}
