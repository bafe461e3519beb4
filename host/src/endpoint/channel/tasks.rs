//! The tasks that await a channel's replies.

use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use super::{AwaitingTask, Channel};
use crate::endpoint::{slots::RequestId, stream::StreamRing};

impl Channel {
    /// Gives up a ticket's claim to its reply. Returns the waker of the task that was awaiting that, which must be dropped
    /// after the channel's lock.
    #[inline(always)]
    #[must_use]
    pub fn release(&mut self, id: RequestId) -> Option<Waker> {
        self.slots.release(id.slot);
        self.forget_task(id)
    }

    /// Forgets the task that awaits a request, and its deadline. The same holds for its waker.
    #[inline(always)]
    #[must_use]
    pub fn forget_task(&mut self, id: RequestId) -> Option<Waker> {
        if self.tasks.is_empty() { None } else { self.tasks.remove(&id).map(|task| task.waker) }
    }

    /// Notes the task that awaits a request. Returns the request's deadline, which is the first that it was given, and the
    /// waker that this one replaces, which must be dropped after the channel's lock.
    pub fn set_waker(
        &mut self,
        id: RequestId,
        waker: Waker,
        deadline: Option<Instant>,
        stream: Option<Arc<StreamRing>>,
    ) -> (Option<Instant>, Option<Waker>) {
        let deadline = self.tasks.get(&id).map_or(deadline, |task| task.deadline);
        let earlier = self.tasks.insert(id, AwaitingTask { waker, deadline, stream, is_woken: false });
        (deadline, earlier.map(|task| task.waker))
    }

    /// Adds to `due` the waker of each task whose request is decided, has an item or is past its deadline, or of every task if
    /// `wakes_all`.
    /// Returns whether other tasks are still waiting.
    pub fn collect_wakers(&mut self, wakes_all: bool, due: &mut Vec<Waker>) -> bool {
        let now = Instant::now();
        self.pump();
        let mut tasks = std::mem::take(&mut self.tasks);
        let mut others_wait = false;
        for (&id, task) in tasks.iter_mut().filter(|(_, task)| !task.is_woken) {
            let has_item = task.stream.as_ref().is_some_and(|stream| stream.has_item());
            task.is_woken =
                self.has_outcome(id) || has_item || wakes_all || task.deadline.is_some_and(|deadline| now >= deadline);
            due.extend(task.is_woken.then(|| task.waker.clone()));
            others_wait |= !task.is_woken;
        }
        self.tasks = tasks;
        others_wait
    }
}
