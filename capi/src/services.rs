//! Starting and stopping services.

use std::ffi::{CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use runtime::__private::{Exported, Untyped};
use runtime::{Options, Residency};

use crate::devices::DwellDevice;
use crate::handles::{self, Handle};
use crate::pointers::{items, optional, output, string};
use crate::status::{DwellStatus, Result, guard, invalid};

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
    pub client: Untyped,
    pub exported: &'static Exported,
    manifest: CString,
}

impl Handle for DwellService {
    type Target = Running;
    const NAME: &str = "service";
}

fn apply(options: Options, &DwellSetting { key, value }: &DwellSetting) -> Result<Options> {
    let time = Duration::from_micros(value);
    Ok(match key {
        DWELL_SET_TIMEOUT_US => options.timeout(time),
        DWELL_SET_LEASE_US => options.residency(Residency::Leased(time)),
        DWELL_SET_PARK_AFTER_US => options.park_after((value != u64::MAX).then_some(time)),
        DWELL_SET_SPARE_ON_CHIP => options.spare_on_chip(value as usize),
        DWELL_SET_WORKERS => options.workers(value as usize),
        DWELL_SET_STACK_SIZE => options.stack_size(value as usize),
        _ => return Err(invalid(format!("no setting has the key {key}"))),
    })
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
                string(library, "library")?,
                optional(name, "name")?,
                items(settings, count, "settings")?,
                output(service, "service")?,
            )
        };
        let device = handles::get(device)?;
        let options = settings.iter().try_fold(Options::new(), apply)?;
        // SAFETY: dwell.h requires that the library is one whose initialisers may run.
        let exported = unsafe { Exported::find(OsStr::from_bytes(library.to_bytes()).as_ref(), name) }?;
        if exported.listing.is_raw() {
            return Err(invalid(format!("`{}` is a raw kernel, which has no methods to call", exported.listing.name)));
        }
        let manifest = CString::new(&*exported.listing.text).unwrap_or_default();
        out.write(handles::insert(Running {
            client: Untyped::start(&device.0, exported, options)?,
            exported,
            manifest,
        }));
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

/// Ends a service, waits for its running handler, and frees the handle even if that fails. It reports a panic
/// that ended the service earlier.
#[unsafe(no_mangle)]
pub extern "C" fn dwell_stop(service: *mut DwellService) -> DwellStatus {
    guard(|| Ok(handles::remove(service)?.client.stop()?))
}
