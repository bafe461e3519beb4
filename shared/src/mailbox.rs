//! The mapped host memory through which one service and its host talk.
//!
//! Every word has one writer, and nothing does read-modify-write across the bus. All zeros is a
//! fresh mailbox.

use core::mem::offset_of;

use bytemuck::{Pod, Zeroable};

use crate::control_block::MAX_FLOWS;
use crate::events::EventRing;
use crate::journal::JOURNAL_WORDS;
use crate::packet::MAX_METHODS;
use crate::ring::{PacketRing, Position};

/// The most clients that a service has at once.
pub const MAX_CLIENTS: usize = 64;

/// The value of [`Signals::command`] that lets the service run.
pub const RUN: u64 = 0;
/// The value of [`Signals::command`] that makes the service save its state and leave the GPU.
pub const LEAVE: u64 = 1;
/// The value of [`Signals::command`] that ends the lease as its deadline would: the service serves on until its workers
/// can leave too. Code from the first release takes it for [`LEAVE`].
pub const YIELD: u64 = 2;
/// Stands for `init` where a method's number is expected.
pub const INIT: u32 = u32::MAX;

/// Everything that one service and its host share.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ServiceMailbox {
    /// Written by the host.
    pub signals: Signals,
    /// Written by the service.
    pub status: Status,
    /// Written by the service.
    pub activity: Activity,
    /// Written by the first lane that panics.
    pub fault: Fault,
    /// Written by the service.
    pub events: EventRing,
    /// One for each client. A raw kernel has no clients, and shares this space as it likes.
    pub rings: [RingPair; MAX_CLIENTS],
    /// Written by the service: the [journals](crate::journal).
    pub journals: [u64; JOURNAL_WORDS],
    /// Written by the service, if its lease has [`LeaseParams::TIMES`]: each method's requests and nanoseconds.
    pub times: [[u64; 2]; MAX_METHODS],
}

/// The host's flags, packed so that the supervisor reads them all with one load.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(128))]
pub struct Signals {
    /// Each client's [`Position::doorbell`](crate::ring::Position::doorbell). A doorbell only says where to
    /// look; the packet's own tags say when it is whole.
    pub doorbells: [u8; MAX_CLIENTS],
    /// [`RUN`], [`LEAVE`] or [`YIELD`].
    pub command: u64,
    /// How many events the host has read.
    pub events_taken: u64,
    /// How many nanoseconds the service waits for the host to read an event when the ring is full.
    pub events_patience: u64,
    /// Microseconds since the service was started, when the host last looked. Requests expire by it.
    pub clock: u64,
    /// How many lines of each journal the host has read.
    pub lines_taken: [u64; 2],
    /// How many leases have been queued, or 0. A lease that has no successor yet serves on for a while.
    pub queued: u64,
    reserved: u64,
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
    /// Non-zero while a handler waits for room for its events.
    pub events_wait: u64,
    /// How many lines of each journal had found no room when the last lease ended.
    pub lines_lost: [u64; 2],
    reserved: [u64; 9],
}

/// What the service is doing, which the host reads only when something is late or has failed.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(128))]
pub struct Activity {
    /// Each client's [`Taken`].
    pub taken: [u64; MAX_CLIENTS],
    /// Each flow's [`Awaiting`], as of the last hand-off or quiet spell.
    pub flows: [u64; MAX_FLOWS],
    /// The client that is being served.
    pub client: u64,
    reserved: [u64; 15],
}

/// The last request that the supervisor has taken from a client.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Taken {
    /// The method in its header.
    pub method: u16,
    /// The position after its first line.
    pub reached: Position,
    /// The id in its header.
    pub id: u32,
}

/// What a flow waits for.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Awaiting {
    /// Its request's id.
    pub id: u32,
    /// Its request's client.
    pub client: u16,
    /// [`Awaiting::CALLBACK`], a child's number plus one, or 0.
    pub what: u16,
}

impl Awaiting {
    /// It waits for the host.
    pub const CALLBACK: u16 = u16::MAX;
    /// Added to a child's number, it says that some of the service's workers are not on the GPU, so no team can start.
    pub const LACKS_WORKERS: u16 = 1 << 14;
}

/// Where and why a lane panicked.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(128))]
pub struct Fault {
    /// Non-zero once the other fields are whole. Released by the lane, acquired by the host.
    pub raised: u64,
    /// The running method's place in the manifest, or [`INIT`]. In a child it is the task's
    /// [`name`](crate::task_queue::Task::name).
    pub method: u32,
    /// The block's number in its kernel.
    pub block: u32,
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
    pub const FILE_BYTES: usize = 232;
    /// The room for a message.
    pub const MESSAGE_BYTES: usize = 256;
}

/// One client's rings.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RingPair {
    /// Written by the client.
    pub requests: PacketRing,
    /// Written by the service.
    pub replies: PacketRing,
}

/// The entry point's parameter: what one lease needs to know.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct LeaseParams {
    /// The device address of the [`ServiceMailbox`]. With 0 the kernel returns at once, which makes the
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
    /// The address of the [`ControlBlock`](crate::control_block::ControlBlock), or 0 if the service has no flows or children.
    pub control_block: u64,
    /// The most verbose level to log, then the flags below. The upper half is for the simulator: see
    /// [`LeaseParams::stack_bytes`].
    pub watch: u64,
}

impl LeaseParams {
    /// The bits of `watch` that hold the level.
    pub const LEVEL: u64 = 7;
    /// Keep each method's time.
    pub const TIMES: u64 = 8;
    /// Send spans too.
    pub const TIMELINE: u64 = 16;
    /// Each block has a [landing area](crate::landing) after its `on_chip` bytes, so polls can overlap.
    pub const OVERLAPS: u64 = 32;

    /// The bits of `watch` that ask the simulator for this much stack.
    pub const fn stack_bits(bytes: u32) -> u64 {
        (bytes as u64) << 32
    }

    /// The stack that the service's options ask for. A GPU's code takes it from a variable of its module instead.
    pub const fn stack_bytes(&self) -> u32 {
        (self.watch >> 32) as u32
    }
}

const _: () = {
    assert!(size_of::<Signals>() == 128 && offset_of!(Signals, command) == MAX_CLIENTS);
    assert!(size_of::<Status>() == 128 && size_of::<Fault>() == 512);
    assert!(offset_of!(ServiceMailbox, events) == 1664 && size_of::<RingPair>() == 16384);
    assert!(size_of::<LeaseParams>() == 72);
};
