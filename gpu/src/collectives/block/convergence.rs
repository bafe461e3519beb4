//! Checking that all lanes leave the user's code together.
//!
//! Safe code can make lanes diverge, as by branching on an atomic. Barriers match each other in order, whichever collective
//! they are in. So some lanes could pass the barrier before a reply while others were still in the handler, writing a
//! buffer that the host then frees. Before that barrier each lane therefore counts itself, and after it each checks the count.

use super::Block;
use crate::collectives::per_lane::Lane;
use crate::context::{fault, header};
use crate::hardware;
use crate::hardware::atomic::{AtomicU32, Ordering::Relaxed};

/// The count that a lane has joined. It is zero once every lane has, so it needs no reset.
pub struct Arrivals(&'static AtomicU32);

impl Block {
    /// Forgets the last request. All lanes must have passed one barrier since they checked that they had converged.
    #[inline(always)]
    pub(crate) fn begin_request(&mut self) {
        self.has_odd_barriers = false;
        self.is_lent = false;
        self.lane = Lane::current();
        // No lane still reads the scratch space, and a known half takes no register.
        self.half = 0;
    }

    /// Counts this lane as out of the user's code. A barrier must follow.
    #[inline(always)]
    pub(crate) fn arrive(&mut self) -> Arrivals {
        // A lane that is one barrier late can arrive before the others have looked, so it must join another count.
        let count = header::arrivals(self.has_odd_barriers);
        count.fetch_add(1, Relaxed);
        if self.lane.index() == 0 {
            count.fetch_add((self.lanes as u32).wrapping_neg(), Relaxed);
        }
        Arrivals(count)
    }

    /// Ends this lane with a fault unless every lane arrived before the last barrier, and none has panicked.
    #[inline(always)]
    pub(crate) fn leave_unless_converged(&mut self, Arrivals(count): Arrivals) {
        // This is read before the fault flag is tested, so that the two reads overlap.
        let have_all_arrived = header::have_all_arrived(count);
        self.leave_if_faulted();
        if !have_all_arrived {
            fault::raise("", 0, "lanes have diverged: some were still in a collective when others had finished");
            hardware::exit();
        }
    }

    /// A barrier after the user's code, which lanes pass only if all are there.
    #[inline(always)]
    pub(crate) fn converge(&mut self) {
        let arrivals = self.arrive();
        self.barrier();
        self.leave_unless_converged(arrivals);
    }
}
