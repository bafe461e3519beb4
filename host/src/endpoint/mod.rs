//! The host's end of a service's rings: it admits requests, matches replies to them, and holds their buffers on loan.
//!
//! It knows nothing of leases or of CUDA, and it never waits for a reply. The layers above do the waiting, and say why
//! a closed endpoint was closed.

mod batch;
mod callback;
mod channel;
mod clock;
mod common;
mod counters;
mod events;
mod flow_limit;
mod lock;
mod packed;
mod ports;
mod reclaim;
mod rings;
mod slots;
mod stream;

pub use self::batch::Batch;
pub use self::callback::HostCallback;
pub use self::channel::{Channel, DirectCall, MOST_BATCHES};
pub use self::common::KeptBuffer;
pub use self::counters::{Counters, CountersRef};
pub use self::lock::ChannelGuard;
pub use self::packed::{CallArguments, PackedRequest, PackingSpace};
pub use self::ports::{Endpoint, FlowBarrier};
pub use self::rings::RingStart;
pub use self::slots::{DIRECT, Decode, RequestId};
pub use self::stream::StreamRing;
