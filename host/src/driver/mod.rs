//! One open device: the threads that call its driver, the services that those calls must wait for, and its pools.

mod clearance;
mod code;
pub mod pool;
mod registry;
mod resident;
mod resources;
mod state;
mod thread;

pub use self::code::LoadedCode;
pub use self::resident::{DriverRole, LEAVING, Resident, Scope, TURN};
pub use self::resources::ReservedResources;
pub use self::state::DeviceRef;
pub use self::thread::{DRIVER_TIMEOUT, PendingJob};
