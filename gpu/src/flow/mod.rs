//! Flows: `async fn` methods that launch children and call the host.
//!
//! The supervisor's second warp is their *scheduler*. Its first lane polls a flow's future, which is that flow's *turn*, and
//! launches children. The whole warp watches for children to finish, and speaks to the host. `state.rs` has the life of a flow.

pub mod agreement;
pub mod arguments;
pub mod callback;
pub mod child;
pub mod completion;
pub mod gather;
pub mod handle;
pub mod ids;
pub mod launch;
pub mod request;
pub mod scheduler;
pub mod sender;
pub mod share;
pub mod shared_buffer;
pub mod sizes;
pub mod state;
pub mod teams;
pub mod turn;
mod waker;
pub mod worker_state;
