//! Pausing, saving, restarting and upgrading a service, and what it measures about itself.

use std::ffi::c_char;
use std::fs::File;
use std::io::{BufWriter, Write};

use dwell_shared::transport::Route;
use runtime::__private::Exported;
use runtime::Module;

use crate::handles;
use crate::pointers::{optional, output, path, room, string};
use crate::services::{DwellService, Running};
use crate::status::{DwellStatus, Failure, guard};

/// Takes a service off the GPU with its state saved, and waits until it has left. Calls wait for `dwell_resume`.
#[unsafe(no_mangle)]
pub extern "C" fn dwell_pause(service: *mut DwellService) -> DwellStatus {
    guard(|| Ok(handles::get(service)?.first.pause()?))
}

/// Lets a paused service serve again.
#[unsafe(no_mangle)]
pub extern "C" fn dwell_resume(service: *mut DwellService) -> DwellStatus {
    guard(|| Ok(handles::get(service)?.first.resume()?))
}

/// Ends a service if it has not ended, and starts it afresh from `init`, with its settings and its latest code. The old handle
/// keeps giving the error that ended it, and still needs `dwell_stop`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_restart(service: *mut DwellService, fresh: *mut *mut DwellService) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that `fresh` is null or can be written.
        let out = unsafe { output(fresh, "fresh") }?;
        let old = handles::get(service)?;
        out.write(Running::register(old.first.restart(None)?, old.wait));
        Ok(())
    })
}

/// Saves a service's state to a file, as it is between two requests. It first waits for running flows to end. The file is replaced
/// in one step, so it is always a whole snapshot.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_snapshot(service: *mut DwellService, file: *const c_char) -> DwellStatus {
    // SAFETY: dwell.h requires that `file` is null or a C string.
    guard(|| Ok(handles::get(service)?.first.snapshot(unsafe { path(file, "file") }?)?))
}

/// As `dwell_restart`, with the state in a file from `dwell_snapshot`. If that does not suit the service, the old one goes on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_restart_from(
    service: *mut DwellService,
    file: *const c_char,
    fresh: *mut *mut DwellService,
) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that `file` is null or a C string, and that `fresh` is null or can be written.
        let (file, out) = unsafe { (path(file, "file")?, output(fresh, "fresh")?) };
        let old = handles::get(service)?;
        out.write(Running::register(old.first.restart(Some(file))?, old.wait));
        Ok(())
    })
}

/// Replaces a service's code with that of a library, and keeps its state and its queued requests. The new code must have the
/// same methods, types and state, or the old code goes on.
///
/// `library` is the path of a file, which may be a rebuilt one in the place of the first. `name` is the service's type there, or
/// null for the name that it was started with.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_upgrade(
    service: *mut DwellService,
    library: *const c_char,
    name: *const c_char,
) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that each name is null or a C string.
        let (library, name) = unsafe { (path(library, "library")?, optional(name, "name")?) };
        let client = &handles::get(service)?.first;
        client.check_owned("upgrade it")?;
        let name = name.unwrap_or(&client.listing.name);
        // SAFETY: dwell.h requires that the library is one whose initialisers may run.
        let next = unsafe { Exported::find(&Exported::latest_build(library)?, Some(name)) }?;
        Ok(client.upgrade(&next.module)?)
    })
}

/// As `dwell_upgrade`, from a module file. That has only PTX, so the simulator refuses it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_upgrade_from_module(service: *mut DwellService, file: *const c_char) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that `file` is null or a C string.
        let file = unsafe { path(file, "file") }?;
        let client = &handles::get(service)?.first;
        client.check_owned("upgrade it")?;
        Ok(client.upgrade(&Module::read(file)?)?)
    })
}

/// What a service has done so far. Later releases may add fields at the end.
#[derive(Clone, Copy, bytemuck::NoUninit)]
#[repr(C)]
pub struct DwellStats {
    /// Requests sent, by all threads.
    pub requests: u64,
    /// Requests whose reply has not come. A blocking call counts once it has taken some tens of microseconds.
    pub queued: u64,
    /// Leases begun. Each but the first follows a hand-off.
    pub leases: u64,
    /// Nanoseconds between the last two leases in which no request could be served.
    pub last_pause_ns: u64,
    /// How often it has been parked for being idle.
    pub parks: u64,
    /// 1 if a lease is running or queued, and otherwise 0.
    pub resident: u64,
    /// Its worker blocks.
    pub workers: u64,
    /// Log lines that found the log full.
    pub lost_log_lines: u64,
}

/// Gives a service's counters. `stats_bytes` is `sizeof(DwellStats)`, and a field that this release lacks is set to 0. In an
/// attached process it fails once the service has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_stats(
    service: *mut DwellService,
    stats: *mut DwellStats,
    stats_bytes: usize,
) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that `stats` has `stats_bytes`.
        let out = unsafe { room(stats.cast(), stats_bytes, "stats") }?;
        let own = handles::get(service)?.first.stats()?;
        let stats = DwellStats {
            requests: own.requests,
            queued: own.queued,
            leases: own.leases,
            last_pause_ns: own.last_pause.as_nanos() as u64,
            parks: own.parks,
            resident: own.resident.into(),
            workers: own.workers as u64,
            lost_log_lines: own.lost_log_lines,
        };
        let known = size_of_val(&stats).min(out.len());
        out.fill(0);
        out[..known].copy_from_slice(&bytemuck::bytes_of(&stats)[..known]);
        Ok(())
    })
}

/// Gives how many requests a method has served, and their time on the device. Both are 0 without `DWELL_SET_PROFILE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_method_time(
    service: *mut DwellService,
    method: *const c_char,
    requests: *mut u64,
    nanoseconds: *mut u64,
) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that the name is a C string, and that each output is null or can be written.
        let (name, requests, nanoseconds) =
            unsafe { (string(method, "method")?, output(requests, "requests")?, output(nanoseconds, "nanoseconds")?) };
        let service = handles::get(service)?;
        let Route(number, _) = service.route(name)?;
        let own = service.first.method_times()?[usize::from(number)];
        requests.write(own.requests);
        nanoseconds.write(own.time.as_nanos() as u64);
        Ok(())
    })
}

/// Writes the last million calls, flows, children and hand-offs as JSON that Perfetto opens. There are none unless
/// `DWELL_SET_PROFILE` is 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn dwell_write_timeline(service: *mut DwellService, file: *const c_char) -> DwellStatus {
    guard(|| {
        // SAFETY: dwell.h requires that `file` is null or a C string.
        let file = unsafe { path(file, "file") }?;
        let service = handles::get(service)?;
        service.first.check_owned("write its timeline")?;
        let cannot =
            |error| Failure::new(DwellStatus::DWELL_ERROR_SYSTEM, format!("cannot write {}: {error}", file.display()));
        let mut writer = BufWriter::new(File::create(file).map_err(cannot)?);
        service.first.write_timeline(&mut writer)?;
        writer.flush().map_err(cannot)
    })
}
