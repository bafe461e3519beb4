//! The lanes' stacks, and turning an overflow into the fault record that a GPU would write.
//!
//! Below each stack lies a *reserve* that cannot be touched. A handler of `SIGSEGV`, on a stack of its own, reports a
//! lane that touches it and switches back to the machine, which never resumes that lane.

use core::ffi::{c_int, c_void};
use core::ops::Range;
use core::{mem, ptr};
use std::backtrace::Backtrace;
use std::string::{String, ToString};
use std::sync::OnceLock;
use std::{format, io, thread};

use corosensei::stack::{DefaultStack, Stack};

use super::state::{Suspension, current, in_lane};

/// Address space only: pages are taken as they are touched.
pub const LEAST_BYTES: usize = 256 << 10;
/// A frame of the host's, in a debug build, can be this many times the size of a GPU's.
const FRAME_RATIO: usize = 16;
/// A multiple of every page size.
const RESERVE_BYTES: usize = 128 << 10;
/// The most stack that the simulator's own code needs when a lane calls it.
const HEADROOM_BYTES: usize = 16 << 10;
/// Finding a function's name needs this.
const HANDLER_STACK_BYTES: usize = 1 << 20;

/// The bytes of a lane's stack, for a service whose options ask for this many on a GPU.
pub fn size_for(asked: u32) -> usize {
    LEAST_BYTES.max(FRAME_RATIO * asked as usize)
}

pub fn new(bytes: usize) -> io::Result<DefaultStack> {
    let stack = DefaultStack::new(RESERVE_BYTES + bytes)?;
    protect(&reserve(&stack), libc::PROT_NONE)?;
    Ok(stack)
}

pub fn reserve(stack: &DefaultStack) -> Range<usize> {
    stack.limit().get()..stack.limit().get() + RESERVE_BYTES
}

fn protect(reserve: &Range<usize>, protection: c_int) -> io::Result<()> {
    // SAFETY: the pages are the low end of a lane's stack. They are closed only before the lane starts.
    let failed = unsafe { libc::mprotect(reserve.start as *mut c_void, reserve.len(), protection) } != 0;
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Overflows now if the lane's stack is nearly full. Code that allocates or borrows the machine's state calls it first,
/// since a lane that ended there would leave a lock held.
pub fn ensure_headroom() {
    let here = 0u8;
    let probe = (&raw const here).addr() - HEADROOM_BYTES;
    if current().reserve.borrow().contains(&probe) {
        overflow();
    }
}

/// While it lives, an overflow on this thread is reported.
pub struct OverflowWatch {
    _stack: DefaultStack,
    previous: libc::stack_t,
}

impl OverflowWatch {
    pub fn new() -> io::Result<Self> {
        PREVIOUS_HANDLER.get_or_init(install_handler);
        let stack = DefaultStack::new(HANDLER_STACK_BYTES)?;
        let start = (stack.base().get() - HANDLER_STACK_BYTES) as *mut c_void;
        let ours = libc::stack_t { ss_sp: start, ss_flags: 0, ss_size: HANDLER_STACK_BYTES };
        let mut previous = ours;
        // SAFETY: the stack is kept until `drop` puts the previous one back.
        if unsafe { libc::sigaltstack(&ours, &mut previous) } != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { _stack: stack, previous })
    }
}

impl Drop for OverflowWatch {
    fn drop(&mut self) {
        // SAFETY: it was this thread's before, and an `OverflowWatch` stays on its thread, since it holds a pointer.
        unsafe { libc::sigaltstack(&self.previous, ptr::null_mut()) };
    }
}

static PREVIOUS_HANDLER: OnceLock<libc::sigaction> = OnceLock::new();

fn install_handler() -> libc::sigaction {
    // SAFETY: all zeros is a valid action, and the handler has the signature that `SA_SIGINFO` asks for.
    unsafe {
        let [mut ours, mut previous]: [libc::sigaction; 2] = mem::zeroed();
        ours.sa_sigaction = on_segmentation_fault as *const () as usize;
        // The handler may never return, so the signal must not stay blocked.
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER;
        libc::sigaction(libc::SIGSEGV, &ours, &mut previous);
        previous
    }
}

unsafe extern "C" fn on_segmentation_fault(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes the details of a `SIGSEGV`, which include an address.
    let address = unsafe { (*info).si_addr() }.addr();
    let reserve = in_lane().then(|| current().reserve.borrow().clone());
    match reserve.filter(|reserve| reserve.contains(&address)) {
        // A panic holds locks while it unwinds, and is about to end the lane anyway. It may have the reserve.
        Some(reserve) if thread::panicking() && protect(&reserve, libc::PROT_READ | libc::PROT_WRITE).is_ok() => {}
        Some(_) => overflow(),
        // SAFETY: the arguments are the kernel's.
        None => unsafe { pass_on(signal, info, context) },
    }
}

/// Gives a fault that is no lane's overflow to whoever had the signal before.
unsafe fn pass_on(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    type Detailed = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    let Some(previous) = PREVIOUS_HANDLER.get() else { return };
    // SAFETY: a handler has the signature that its flags say.
    unsafe {
        match previous.sa_sigaction {
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::sigaction(signal, previous, ptr::null_mut());
                libc::raise(signal);
            }
            handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, Detailed>(handler)(signal, info, context)
            }
            handler => mem::transmute::<usize, unsafe extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

/// Reports the running lane's overflow, and ends the lane.
fn overflow() -> ! {
    let machine = current();
    // From here on the lane counts as having room.
    machine.reserve.take();
    // All lanes usually overflow alike, and a backtrace is slow.
    if !machine.has_overflowed.replace(true) {
        // Not on the lane's own stack, where `ensure_headroom` has found little room.
        let stack = DefaultStack::new(HANDLER_STACK_BYTES);
        let backtrace = stack.map(|stack| corosensei::on_stack(stack, || Backtrace::force_capture().to_string()));
        let (message, file, line) = describe(backtrace.as_deref().unwrap_or_default());
        machine.raise(file, line, &message);
    } else {
        machine.raise("", 0, "stack overflow");
    }
    loop {
        machine.suspend(Suspension::Exited);
    }
}

/// The message, file and line for the innermost function of the user's in a backtrace. A stripped program has no names.
fn describe(backtrace: &str) -> (String, &str, u32) {
    const OTHERS: [&str; 7] = ["core", "alloc", "std", "hashbrown", "corosensei", "dwell_gpu", "dwell_shared"];
    let is_users = |name: &&str| {
        // With `debug = "line-tables-only"` an inlined function has no path of its own, though its type arguments do.
        let path = name.trim_start_matches(['<', '&']).split_once("::");
        path.is_some_and(|(krate, _)| !krate.contains('<') && !OTHERS.contains(&krate))
    };
    // Each frame is `NUMBER: FUNCTION`, and then, if that is known, `at FILE:LINE:COLUMN`.
    let mut lines = backtrace.lines().map(str::trim);
    let Some(function) = lines.by_ref().filter_map(|line| Some(line.split_once(": ")?.1)).find(is_users) else {
        return ("stack overflow".into(), "", 0);
    };
    let place = lines.next().and_then(|line| line.strip_prefix("at ")?.rsplit_once(':')?.0.rsplit_once(':'));
    let (file, line) = place.unwrap_or_default();
    (format!("stack overflow in `{function}`"), file.trim_start_matches("./"), line.parse().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::describe;

    #[test]
    fn the_innermost_function_that_is_not_the_runtimes_is_named() {
        let backtrace = "   0: dwell_gpu::simulator::stacks::overflow
             at ./gpu/src/simulator/stacks.rs:140:9
   1: <unknown>
   2: <core::ops::Range<T> as core::iter::Iterator>::next
   3: maze::solve
             at ./src/lib.rs:12:5
   4: maze::Maze::walk";
        assert_eq!(describe(backtrace), ("stack overflow in `maze::solve`".into(), "src/lib.rs", 12));
        assert_eq!(describe("   0: <unknown>"), ("stack overflow".into(), "", 0));
        assert_eq!(describe("   0: call_once<alloc::string::String, ()>"), ("stack overflow".into(), "", 0));
    }
}
