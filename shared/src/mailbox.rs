//! The mapped host memory through which one service and its host talk.
//!
//! Every word has one writer, and nothing does read-modify-write across the bus. All zeros is a
//! fresh mailbox.

use core::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use crate::events::EventRing;
use crate::ring::Ring;

/// The most clients that a service has at once.
pub const MAX_CLIENTS: usize = 64;

/// The value of [`Signals::command`] that lets the service run.
pub const RUN: u64 = 0;
/// The value of [`Signals::command`] that makes the service save its state and leave the GPU.
pub const LEAVE: u64 = 1;
/// Stands for `init` where a method's number is expected.
pub const INIT: u32 = u32::MAX;

/// Everything that one service and its host share.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Mailbox {
    /// Written by the host.
    pub signals: Signals,
    /// Written by the service.
    pub status: Status,
    /// Written by the first lane that panics.
    pub fault: Fault,
    /// Written by the service.
    pub events: EventRing,
    /// One for each client. A raw kernel has no clients, and shares this space as it likes.
    pub rings: [RingPair; MAX_CLIENTS],
}

/// The host's flags, packed so that the supervisor reads them all with one load.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(128))]
pub struct Signals {
    /// Each client's [`Position::bell`](crate::ring::Position::bell). A bell only says where to
    /// look; the packet's own tags say when it is whole.
    pub bells: [u8; MAX_CLIENTS],
    /// [`RUN`] or [`LEAVE`].
    pub command: u64,
    /// How many events the host has read.
    pub events_taken: u64,
    /// How many nanoseconds the service waits for the host to read an event when the ring is full.
    pub events_patience: u64,
    reserved: [u64; 5],
}

/// The service's flags.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(128))]
pub struct Status {
    /// How many leases have come as far as serving. The first has run `init`.
    pub entered: u64,
    /// How many leases have stopped serving.
    pub left: u64,
    /// Nanoseconds from the end of the previous lease's serving to the start of this one's.
    pub pause: u64,
    /// How many events have found no room.
    pub events_lost: u64,
    reserved: [u64; 12],
}

/// Where and why a lane panicked.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(128))]
pub struct Fault {
    /// Non-zero once the other fields are whole. Released by the lane, acquired by the host.
    pub raised: u64,
    /// The running method's place in the manifest, or [`INIT`].
    pub method: u32,
    /// The lane's number in its block.
    pub lane: u32,
    /// The line in `file`.
    pub line: u32,
    /// The end of the source file's path, padded with zeros.
    pub file: [u8; Fault::FILE_BYTES],
    /// The start of the message, padded with zeros. The GPU reports only literal messages.
    pub message: [u8; Fault::MESSAGE_BYTES],
}

impl Fault {
    /// The room for a path.
    pub const FILE_BYTES: usize = 236;
    /// The room for a message.
    pub const MESSAGE_BYTES: usize = 256;
}

/// One client's rings.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RingPair {
    /// Written by the client.
    pub requests: Ring,
    /// Written by the service.
    pub replies: Ring,
}

/// The entry point's parameter: what one lease needs to know.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Lease {
    /// The device address of the [`Mailbox`]. With 0 the kernel returns at once, which makes the
    /// driver load it.
    pub mailbox: u64,
    /// The address of the device memory that keeps the state between leases.
    pub saved: u64,
    /// How many leases came before this one.
    pub number: u64,
    /// How long to serve, in nanoseconds.
    pub length: u64,
    /// The block's on-chip memory in bytes, a multiple of 16.
    pub on_chip: u64,
    /// The blocks after the first, each of which saves its state `stride` bytes after the one before.
    pub workers: u64,
    /// See `workers`.
    pub stride: u64,
    /// The address of the [`Hub`](crate::hub::Hub), or 0 if the service has no flows or children.
    pub hub: u64,
}

const _: () = {
    assert!(size_of::<Signals>() == 128 && offset_of!(Signals, command) == MAX_CLIENTS);
    assert!(size_of::<Status>() == 128 && size_of::<Fault>() == 512);
    assert!(offset_of!(Mailbox, events) == 768 && size_of::<RingPair>() == 16384);
    assert!(size_of::<Lease>() == 64);
};
