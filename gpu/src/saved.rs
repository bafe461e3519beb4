//! What the host needs to know of the image of on-chip memory that a block saves at a hand-off.
//!
//! The image is the same for code from any release, as `kernel/saved_layout.rs` explains.

use core::mem::offset_of;
use std::vec::Vec;

use bytemuck::Pod;
use dwell_shared::manifest::Method;
use dwell_shared::packet::MAX_IDS;
use dwell_shared::ring::Position;

use crate::collectives::stages;
use crate::context::header::SavedHeader;
use crate::context::{CurrentRequest, FLOW_RECORD_BYTES, Layout, SCHEDULE_BYTES};
use crate::flow::state::{Asking, FlowRecord, Schedule};

fn read<T: Pod>(image: &[u8], offset: usize) -> T {
    bytemuck::pod_read_unaligned(&image[offset..][..size_of::<T>()])
}

/// Where the service's arrays start in the image. All before that is the runtime's.
pub fn pool_start(lanes: usize, methods: &[Method], flows: usize) -> usize {
    Layout::new(lanes, methods, flows).pool
}

/// A pool can move by a multiple of this, which keeps its stages aligned.
pub const POOL_STEP: usize = stages::LINE;

/// Which parts of a block's pool hold arrays.
pub struct PoolMarks {
    /// Where the unused end starts.
    pub used: u32,
    /// Where the first free stretch before that starts, or 0.
    pub first_free: u32,
}

impl PoolMarks {
    /// Those of an image.
    pub fn read(image: &[u8]) -> Self {
        Self { used: read(image, SavedHeader::POOL_USED), first_free: read(image, SavedHeader::FIRST_FREE) }
    }

    /// Puts them into an image. Each free stretch there starts with the offset of the next, or 0, and then has its length.
    pub fn write(&self, image: &mut [u8]) {
        for (offset, mark) in [(SavedHeader::POOL_USED, self.used), (SavedHeader::FIRST_FREE, self.first_free)] {
            image[offset..][..size_of_val(&mark)].copy_from_slice(&mark.to_le_bytes());
        }
    }
}

/// How far the supervisor has come with one client.
pub struct ClientProgress {
    /// Where it expects the next request.
    pub next_request: Position,
    /// Where it will write the next reply.
    pub next_reply: Position,
    /// The ids of the client's flows that have not replied.
    pub flows: Vec<u32>,
    /// The addresses of the callbacks whose answers those flows wait for.
    pub callbacks: Vec<u64>,
}

impl ClientProgress {
    /// Reads it from the runtime's part of the image of a supervisor that has records for so many `flows`.
    pub fn read(image: &[u8], flows: usize, client: usize) -> Self {
        let cursor = |cursors: usize| read(image, cursors + client * size_of::<Position>());
        let is_live =
            |flow: &usize| read::<u32>(image, Layout::ROLE_STATE + offset_of!(Schedule, live)) >> flow & 1 == 1;
        let record = |flow: usize| &image[Layout::ROLE_STATE + SCHEDULE_BYTES + flow * FLOW_RECORD_BYTES..];
        let is_own = |record: &&[u8]| {
            usize::from(read::<u16>(record, offset_of!(FlowRecord, request) + offset_of!(CurrentRequest, client)))
                == client
        };
        let own = || (0..flows).filter(is_live).map(record).filter(is_own);
        let id = |record| {
            read::<u32>(record, offset_of!(FlowRecord, request) + offset_of!(CurrentRequest, id)) % MAX_IDS as u32
        };
        let is_asking = |record: &&[u8]| record[offset_of!(FlowRecord, question.stage)] == Asking::Sent as u8;
        Self {
            next_request: cursor(SavedHeader::REQUEST_CURSORS),
            next_reply: cursor(SavedHeader::REPLY_CURSORS),
            flows: own().map(id).collect(),
            callbacks: own()
                .filter(is_asking)
                .map(|record| read(record, offset_of!(FlowRecord, question.address)))
                .collect(),
        }
    }
}
