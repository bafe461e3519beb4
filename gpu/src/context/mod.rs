//! The block context: what the runtime keeps in a block's on-chip memory, and who may write it.
//!
//! `layout` says where each part lies. The first is the [`header`], whose fields are private to this module. Any lane can
//! read the parts that all need, through the functions here. The rest is reached through a [role token](roles).

mod control_block;
pub mod fault;
pub mod header;
pub mod journal;
mod layout;
mod mailbox;
pub mod on_chip;
mod pacer;
mod pool;
#[cfg(target_os = "cuda")]
pub mod reports;
mod roles;

pub use self::control_block::ControlBlockRef;
pub use self::header::{
    CurrentRequest, EventCounts, LEAVING, control_block, deadline, has_faulted, mailbox, watch, workers,
};
pub use self::layout::{FLOW_RECORD_BYTES, Layout, MIN_SCRATCH, SCHEDULE_BYTES, WARP_SLOT, scratch_bytes};
pub use self::mailbox::MailboxRef;
pub use self::pacer::{Pacer, UNPACED};
pub use self::pool::ArrayPool;
pub use self::roles::{EndpointRole, ProfilerRole, SchedulerRole, WorkerRole};
