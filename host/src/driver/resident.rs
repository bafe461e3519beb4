//! What the driver threads need to know of a service.

use std::time::Duration;

/// While driver calls keep coming, they and the services have the device for this long each.
pub const TURN: Duration = Duration::from_millis(2);
/// How long after a service has ended its blocks are worth waiting for. Its handler may never return.
pub const LEAVING: Duration = Duration::from_secs(1);

/// One of a device's two driver threads.
#[derive(Clone, Copy)]
pub enum DriverRole {
    /// Loads, unloads and frees, which wait for every kernel, and runs plain kernels.
    Blocking,
    /// Allocates and copies.
    Copying,
}

impl DriverRole {
    pub const ALL: [Self; 2] = [Self::Blocking, Self::Copying];
}

/// The services that a driver call could wait for, which must be off the device while it runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Those that never hand over: the call's stream can share a hardware queue with theirs.
    Exclusive,
    /// All of them: the call waits for every kernel.
    All,
}

/// A service that occupies part of a device.
pub trait Resident: Send + Sync {
    /// What messages call it.
    fn name(&self) -> &str;

    /// How many worker blocks it has, besides its supervisor's block.
    fn workers(&self) -> usize;

    /// Whether it stays on the device until it is asked to leave.
    fn is_exclusive(&self) -> bool;

    /// Whether it has been stopped or has failed. It may still be on the device.
    fn has_ended(&self) -> bool;

    /// Whether it ended less than [`LEAVING`] ago, and a lease that was queued may still be to run.
    fn is_leaving(&self) -> bool;

    /// Whether it has ended, and the device has finished with it.
    fn is_retired(&self) -> bool;

    /// Whether its blocks count against the device's limit.
    fn takes_room(&self) -> bool;

    /// Keeps it off the device for one of the driver threads, or lets it back.
    fn set_held(&self, role: DriverRole, is_held: bool);

    /// Whether driver calls have kept it off the device for so long that the next should wait.
    fn is_owed_a_turn(&self) -> bool;

    /// Whether a service that is held has nothing on the device, workers and grids included. It calls the driver.
    fn is_off_device(&self) -> bool;
}
