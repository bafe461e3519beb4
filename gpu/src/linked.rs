//! A service's simulator form, as the host finds it: in the same program, or in a dynamic library.
//!
//! A library has its own copy of this crate, perhaps from another compiler, so these types have C's
//! layout and calling convention. Released libraries must keep working: any change to them needs a new
//! [`EXPORTS_SYMBOL`], with the old one still read.

use core::ffi::c_void;
use core::panic::AssertUnwindSafe;
use core::{ptr, slice};
use std::boxed::Box;
use std::panic::catch_unwind;

use dwell_shared::mailbox::LeaseParams;

use crate::context::fault;
use crate::service::Service;
use crate::simulator::{bus::SimulatedBus, machine::Machine};

/// The services that are compiled into this program.
#[linkme::distributed_slice]
pub static LINKED_SERVICES: [Registered];

/// The texts of the log sites that are compiled into this program.
#[linkme::distributed_slice]
pub static LINKED_SITES: [&'static str];

/// The symbol that [`export!`](crate::export) defines, which is an [`Exports`].
pub const EXPORTS_SYMBOL: &str = "dwell_exports_1";

/// The functions that run a service on the simulator. None unwinds.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Linked {
    /// Writes as much of the manifest's text as fits, and gives its whole length.
    pub manifest: unsafe extern "C" fn(to: *mut u8, room: usize) -> usize,
    /// Makes a machine, which is strict if it has a seed. Null means that there was no memory for stacks.
    pub build: extern "C" fn(workers: usize, seed: Option<&u64>) -> *mut c_void,
    /// Runs a lease to its end, and says whether the simulator itself held up. The machine must be of
    /// this service's shape and from the same library, and the lease as the supervisor requires.
    pub run: unsafe extern "C" fn(machine: *mut c_void, lease: &LeaseParams) -> bool,
    /// Frees a machine from the same library.
    pub scrap: unsafe extern "C" fn(machine: *mut c_void),
}

impl Linked {
    /// Those of `S`.
    pub const fn of<S: Service>() -> Self {
        Self { manifest: manifest::<S>, build: build::<S>, run: run::<S>, scrap }
    }
}

unsafe extern "C" fn manifest<S: Service>(to: *mut u8, room: usize) -> usize {
    // SAFETY: `Linked::manifest` requires `room` writable bytes at `to`.
    S::MANIFEST.write(unsafe { slice::from_raw_parts_mut(to, room) })
}

extern "C" fn build<S: Service>(workers: usize, seed: Option<&u64>) -> *mut c_void {
    let bus = Box::new(SimulatedBus::new(seed.copied()));
    let machine = Machine::new(&S::MANIFEST, workers, seed.copied(), bus, fault::raise_for_simulator);
    machine.map_or(ptr::null_mut(), |machine| Box::into_raw(Box::new(machine)).cast())
}

unsafe extern "C" fn run<S: Service>(machine: *mut c_void, lease: &LeaseParams) -> bool {
    // SAFETY: `build` made the machine for a service of this shape, and the host made the lease from this manifest.
    let run = || unsafe { (*machine.cast::<Machine>()).run(S::run_lease, *lease) };
    matches!(catch_unwind(AssertUnwindSafe(run)), Ok(Ok(())))
}

unsafe extern "C" fn scrap(machine: *mut c_void) {
    // SAFETY: `build` made it.
    drop(unsafe { Box::from_raw(machine.cast::<Machine>()) });
}

/// A service that is compiled into this program.
pub struct Registered {
    /// Its simulator form.
    pub linked: Linked,
    /// Its module file's header, whose checksum names the build. The file itself would stay in every
    /// program that links the crate, used or not.
    pub header: Option<[u8; 24]>,
}

impl Registered {
    /// That of `S`.
    pub const fn of<S: Service>() -> Self {
        Self {
            linked: Linked::of::<S>(),
            header: if let Some(file) = S::MODULE { file.first_chunk().copied() } else { None },
        }
    }
}

/// A `&'static [T]` with a fixed layout.
#[repr(C)]
pub struct StableSlice<T: 'static> {
    first: *const T,
    len: usize,
}

// SAFETY: it is a shared slice.
unsafe impl<T: Sync> Sync for StableSlice<T> {}

impl<T> StableSlice<T> {
    /// Wraps a slice.
    pub const fn new(items: &'static [T]) -> Self {
        Self { first: items.as_ptr(), len: items.len() }
    }

    /// The slice.
    pub fn get(&self) -> &'static [T] {
        // SAFETY: `new` took it apart.
        unsafe { slice::from_raw_parts(self.first, self.len) }
    }
}

/// A service that a dynamic library offers.
#[repr(C)]
pub struct Export {
    /// Its simulator form.
    pub linked: Linked,
    /// Its module file, which is empty if no `build.rs` made one.
    pub module: StableSlice<u8>,
}

impl Export {
    /// That of `S`.
    pub const fn of<S: Service>() -> Self {
        Self {
            linked: Linked::of::<S>(),
            module: StableSlice::new(if let Some(file) = S::MODULE { file } else { &[] }),
        }
    }
}

/// All that a dynamic library offers.
pub type Exports = StableSlice<Export>;
