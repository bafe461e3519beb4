//! What the compiler measures of each flow and child.

use core::alloc::Layout;

use dwell_shared::task_queue::{MAX_ARGUMENTS, Task};

use super::arguments::Arguments;

/// The sizes of a flow, in bytes.
pub struct FlowSizes {
    pub(crate) future: Layout,
    pub(crate) reply: usize,
    /// Each callback's question and answer.
    pub(crate) callbacks: &'static [[usize; 2]],
}

impl FlowSizes {
    /// `_make` is never called. It only names the future's type.
    pub const fn of<F: Future>(_make: &impl Fn() -> F, callbacks: &'static [[usize; 2]]) -> Self {
        Self { future: Layout::new::<F>(), reply: size_of::<F::Output>(), callbacks }
    }
}

/// The sizes of a child, in bytes.
pub struct ChildSizes {
    pub(crate) arguments: usize,
    /// The strictest alignment of any argument.
    pub(crate) arguments_align: usize,
    pub(crate) result: Layout,
}

impl ChildSizes {
    /// Those of a child that takes `A` and gives `R`.
    pub const fn of<A: Arguments, R>() -> Self {
        Self { arguments: A::BYTES, arguments_align: align_of::<A>(), result: Layout::new::<R>() }
    }
}

/// The words in a task that has room for the arguments of any of these children, or for their address.
pub const fn task_words(mut children: &[ChildSizes]) -> usize {
    let mut most = 0;
    while let [child, rest @ ..] = children {
        let bytes = if child.arguments > MAX_ARGUMENTS { size_of::<u64>() } else { child.arguments };
        most = if bytes > most { bytes } else { most };
        children = rest;
    }
    Task::words(most)
}
