//! Starting and stopping services.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use dwell_shared::transport::Route;
use runtime::__private::{Exported, Untyped, check_not_forked};
use runtime::{Options, Profile, Residency, Wait};
use thread_local::ThreadLocal;

use crate::devices::{DwellDevice, Open};
use crate::handles::{self, Handle};
use crate::pointers::{items, optional, output, path};
use crate::status::{DwellStatus, Failure, Result, c_string, guard, invalid};

/// In place of a `timeout_us`, the service's own timeout. In place of an `expire_after_us`, no expiry.
pub const DWELL_DEFAULT: u64 = 0xffff_ffff_ffff_ffff;

/// Microseconds that `init`, a call or a stop may take: 10 s by default.
pub const DWELL_SET_TIMEOUT_US: u32 = 1;
/// Microseconds for which the service holds the GPU at a time: 2 ms by default.
pub const DWELL_SET_LEASE_US: u32 = 2;
/// Quiet microseconds after which it leaves the GPU until its next call: 1 s by default, and never with `UINT64_MAX`.
pub const DWELL_SET_PARK_AFTER_US: u32 = 3;
/// On-chip bytes for `Block::alloc`, beyond what the service's fields reserve: none by default.
pub const DWELL_SET_SPARE_ON_CHIP: u32 = 4;
/// The number of workers, if the service has any: what it asks for by default.
pub const DWELL_SET_WORKERS: u32 = 5;
/// Bytes of stack that each lane gets for recursion: 8 KiB by default.
pub const DWELL_SET_STACK_SIZE: u32 = 6;
/// With 1 it has no leases, and never leaves the GPU of its own accord. Another library's blocking driver calls then wait until
/// it is paused or stopped.
pub const DWELL_SET_EXCLUSIVE: u32 = 7;
/// With 1 it measures each method's time, and with 2 it keeps a timeline too.
pub const DWELL_SET_PROFILE: u32 = 8;
/// With 1 a waiting thread never sleeps. By default it sleeps between looks after a millisecond.
pub const DWELL_SET_SPIN: u32 = 9;
/// The path of a socket at which this user's other processes can `dwell_attach`. The value is a C string, cast to `uintptr_t`.
pub const DWELL_SET_SHARE: u32 = 10;
/// The path of a file from `dwell_snapshot`, whose state replaces that of `init`. The value is as for `DWELL_SET_SHARE`.
pub const DWELL_SET_RESTORE: u32 = 11;

/// One setting of a service.
#[repr(C)]
pub struct DwellSetting {
    /// One of the `DWELL_SET_` numbers.
    pub key: u32,
    /// Its value.
    pub value: u64,
}

/// A running service.
pub struct DwellService;

pub struct Running {
    /// The client that started it, which serves the controls. The first thread that calls gets its rings.
    pub first: Untyped,
    has_caller: AtomicBool,
    /// Its device, once that has been asked for.
    pub device: OnceLock<Open>,
    /// A client for each thread that has called. When a thread ends, the next new one takes its client over.
    clients: ThreadLocal<Untyped>,
    pub wait: Wait,
    manifest: CString,
}

impl Handle for DwellService {
    type Target = Running;
    const NAME: &str = "service";
}

impl Running {
    pub fn register(first: Untyped, wait: Wait) -> *mut DwellService {
        first.set_wait(wait);
        let manifest = c_string(&first.listing.text);
        handles::insert(Self {
            first,
            has_caller: false.into(),
            device: OnceLock::new(),
            clients: ThreadLocal::new(),
            wait,
            manifest,
        })
    }

    /// This thread's client.
    #[inline]
    pub fn client(&self) -> Result<&Untyped> {
        thread_local! {
            /// It has a destructor, so it cannot be reached once the thread's have run.
            static ALIVE: Box<()> = Box::new(());
        }
        let make = || if self.has_caller.swap(true, Relaxed) { self.first.another() } else { Ok(self.first.clone()) };
        // `ThreadLocal` would panic from then on, as in a function that `atexit` calls.
        Ok(ALIVE.try_with(|_| self.clients.get_or_try(make)).unwrap_or(Ok(&self.first))?)
    }

    /// Finds a method by its name.
    #[inline]
    pub fn route(&self, name: &CStr) -> Result<Route> {
        let Untyped { listing, methods, .. } = self.first;
        let name = name.to_bytes();
        let found = (0..).zip(methods).find(|(_, method)| method.name.as_bytes() == name);
        found.map(|(number, method)| Route(number, method)).ok_or_else(|| {
            let names = Vec::from_iter(methods.iter().map(|method| method.name)).join(", ");
            invalid(format!("`{}` has no method `{}`, only: {names}", listing.name, name.escape_ascii()))
        })
    }

    /// What a `timeout_us` stands for.
    pub fn timeout(&self, microseconds: u64) -> Duration {
        given_time(microseconds).unwrap_or_else(|| self.first.timeout())
    }
}

/// A number of microseconds, unless it is [`DWELL_DEFAULT`].
pub fn given_time(microseconds: u64) -> Option<Duration> {
    (microseconds != DWELL_DEFAULT).then(|| Duration::from_micros(microseconds))
}

/// Reads a service's settings, whose order matters only where a key is repeated. Each path must be null or a C string.
unsafe fn read_settings(settings: &[DwellSetting]) -> Result<(Options, Wait)> {
    let mut options = Options::new();
    let mut wait = Wait::default();
    let mut is_exclusive = false;
    for &DwellSetting { key, value } in settings {
        let time = Duration::from_micros(value);
        // SAFETY: it is called only for a setting whose value is a path.
        let as_path = || unsafe { path(value as *const c_char, "a setting's path") };
        match (key, value) {
            (DWELL_SET_TIMEOUT_US, _) => options = options.timeout(time),
            (DWELL_SET_LEASE_US, _) => options = options.residency(Residency::Leased(time)),
            (DWELL_SET_PARK_AFTER_US, _) => options = options.park_after((value != u64::MAX).then_some(time)),
            (DWELL_SET_SPARE_ON_CHIP, _) => options = options.spare_on_chip(value as usize),
            (DWELL_SET_WORKERS, _) => options = options.workers(value as usize),
            (DWELL_SET_STACK_SIZE, _) => options = options.stack_size(value as usize),
            (DWELL_SET_EXCLUSIVE, 0..=1) => is_exclusive = value == 1,
            (DWELL_SET_PROFILE, 0..=2) => {
                options = options.profile([Profile::Off, Profile::Times, Profile::Timeline][value as usize]);
            }
            (DWELL_SET_SPIN, 0..=1) => wait = [Wait::SpinThenSleep, Wait::Spin][value as usize],
            (DWELL_SET_SHARE, _) => options = options.share(as_path()?),
            (DWELL_SET_RESTORE, _) => options = options.restore(as_path()?),
            (DWELL_SET_EXCLUSIVE..=DWELL_SET_SPIN, _) => {
                return Err(invalid(format!("setting {key} cannot be {value}")));
            }
            _ => return Err(invalid(format!("no setting has the key {key}"))),
        }
    }
    Ok((if is_exclusive { options.residency(Residency::Exclusive) } else { options }, wait))
}

/// Starts a service that a library exports with `dwell_gpu::export!`, and waits for its `init`.
///
/// `library` is found as by `dlopen`, and stays loaded for good. `name` is the service's type, or null if the
/// library has only one. `settings` may be null if `count` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_start(
    device: *mut DwellDevice,
    library: *const c_char,
    name: *const c_char,
    settings: *const DwellSetting,
    count: usize,
    service: *mut *mut DwellService,
) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that the names are C strings, `settings` has `count` items, and `service` can be written.
        let (library, name, settings, out) = unsafe {
            (
                path(library, "library")?,
                optional(name, "name")?,
                items(settings, count, "settings")?,
                output(service, "service")?,
            )
        };
        let device = handles::get(device)?;
        check_not_forked()?;
        // SAFETY: dwell.h requires that each path among the settings is a C string.
        let (options, wait) = unsafe { read_settings(settings) }?;
        // SAFETY: dwell.h requires that the library is one whose initialisers may run.
        let exported = unsafe { Exported::find(library, name) }?;
        if exported.listing.is_raw() {
            return Err(invalid(format!("`{}` is a raw kernel, which has no methods to call", exported.listing.name)));
        }
        out.write(Running::register(Untyped::start(&device.0, exported, options)?, wait));
        Ok(())
    })
}

/// Attaches to the service that another process of this user has started with `DWELL_SET_SHARE`. It needs neither a GPU driver
/// nor the service's library, and works in a forked child too.
///
/// The handle calls as the owner's does. The controls, events, and methods that take or return a `Kept` are the owner's alone.
/// `dwell_stop` detaches. Of the settings, only `DWELL_SET_TIMEOUT_US` and `DWELL_SET_SPIN` apply.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_attach(
    socket: *const c_char,
    settings: *const DwellSetting,
    count: usize,
    service: *mut *mut DwellService,
) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that `socket` is a C string, `settings` has `count` items, and `service` can be written.
        let (socket, settings, out) =
            unsafe { (path(socket, "socket")?, items(settings, count, "settings")?, output(service, "service")?) };
        if let Some(other) =
            settings.iter().find(|setting| !matches!(setting.key, DWELL_SET_TIMEOUT_US | DWELL_SET_SPIN))
        {
            return Err(invalid(format!("setting {} is not one for a process that attaches", other.key)));
        }
        // SAFETY: neither of those settings is a path.
        let (options, wait) = unsafe { read_settings(settings) }?;
        out.write(Running::register(Untyped::attach(socket, &options)?, wait));
        Ok(())
    })
}

/// Gives a handle to the device that a service runs on, which needs `dwell_close`. In an attached process that device makes only
/// mapped buffers, and only those suit the service.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_device_of(service: *mut DwellService, device: *mut *mut DwellDevice) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that `device` is null or can be written.
        let out = unsafe { output(device, "device") }?;
        let service = handles::get(service)?;
        out.write(handles::insert(service.device.get_or_init(|| Open::new(service.first.device())).clone()));
        Ok(())
    })
}

/// Gives the text that lists a service's methods and their types. It lasts until the service is stopped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_manifest(service: *mut DwellService, text: *mut *const c_char) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that `text` is null or can be written.
        unsafe { output(text, "text") }?.write(handles::get(service)?.manifest.as_ptr());
        Ok(())
    })
}

/// Loads a library as `dwell_start` does, and gives the manifests of all its services, one after another. Each begins with its
/// `service` line. The text lasts until this thread next calls this function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_library_manifests(library: *const c_char, text: *mut *const c_char) -> DwellStatus {
    thread_local! {
        static TEXT: RefCell<CString> = RefCell::default();
    }
    guard(|| {
        check_not_forked()?;
        // SAFETY: dwell.h requires a C string that names a library whose initialisers may run, and that `text` can be written.
        let (out, services) = unsafe { (output(text, "text")?, Exported::all(path(library, "library")?)?) };
        TEXT.set(c_string(&String::from_iter(services.iter().map(|service| service.listing.text.as_str()))));
        out.write(TEXT.with_borrow(|text| text.as_ptr()));
        Ok(())
    })
}

/// Gives `DWELL_ERROR_LIBRARY` unless a service has the methods and types that a header from `cargo dwell header` was written for.
#[unsafe(no_mangle)]
pub extern "C" fn dwell_expect(service: *mut DwellService, fingerprint: u64) -> DwellStatus {
    guard(|| {
        let listing = handles::get(service)?.first.listing;
        if listing.fingerprint() == fingerprint {
            return Ok(());
        }
        let message =
            format!("`{}` has other methods or types than its header; run `cargo dwell header` again", listing.name);
        Err(Failure::new(DwellStatus::DWELL_ERROR_LIBRARY, message))
    })
}

/// Ends a service, waits for its running handler, and frees the handle even if that fails. It reports a panic
/// that ended the service earlier. In an attached process it only frees the handle, and the service goes on.
#[unsafe(no_mangle)]
pub extern "C" fn dwell_stop(service: *mut DwellService) -> DwellStatus {
    guard(|| {
        let client = &handles::remove(service)?.first;
        Ok(if client.is_attached() { Ok(()) } else { client.stop() }?)
    })
}
