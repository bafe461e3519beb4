//! Taking the GIL back after a wait, without falling asleep behind another caller.
//!
//! A thread that finds the GIL taken sleeps, and waking it can take longer than a whole call. A thread that calls in a loop gives the
//! GIL up again within microseconds. So a thread spins for a moment first, if another has only just come back from a wait.

use std::hint;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

/// The nanoseconds for which a thread that has come back is expected to keep the GIL.
const TURN: u64 = 10_000;
/// The most nanoseconds that a thread spins, while others go first.
const PATIENCE: u64 = 4 * TURN;

/// When the present turn ends. It is only a hint, and the GIL itself excludes the threads.
static TURN_ENDS: AtomicU64 = AtomicU64::new(0);

fn now() -> u64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    ORIGIN.elapsed().as_nanos() as u64
}

/// Waits briefly until the GIL is likely to be free. The thread must take it next.
pub fn await_turn() {
    let start = now();
    let mut time = start;
    while TURN_ENDS.try_update(Relaxed, Relaxed, |end| (time >= end).then_some(time + TURN)).is_err()
        && time - start < PATIENCE
    {
        hint::spin_loop();
        time = now();
    }
}

/// Lets the next thread go on, once this one has given the GIL up.
pub fn end_turn() {
    TURN_ENDS.store(0, Relaxed);
}
