//! What concerns a whole process: its exit, its environment, its memory and its forks.
//!
//! Each test starts a copy of this program, which plays a role instead of running tests.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use dwell::{Device, Error, Module, Options};
use dwell_tests::services::counter::{Counter, NextCounter};
use dwell_tests::services::echo::Echo;
use dwell_tests::services::team::{Grids, Team};

use crate::rig::{Rig, Test, assert_says, eventually, exclusive, leased};

/// The variable that names a copy's role.
pub const ROLE: &str = "DWELL_TEST_ROLE";

pub type Role = (&'static str, fn() -> Result<()>);

pub const TESTS: &[Test] = crate::tests![
    a_process_exits_with_live_services,
    launch_blocking_works_with_a_warning,
    a_forked_child_gets_errors_and_leaves_its_parent_alone,
    falling_back_to_the_simulator_is_explained_once,
];

pub const GPU_TESTS: &[Test] = crate::tests![
    a_process_exits_while_a_thread_compiles,
    a_truncated_device_runtime_is_named,
    failed_starts_and_dropped_buffers_leave_no_memory_pinned,
];

pub const ROLES: &[Role] = crate::tests![
    exit_while_serving,
    serve_and_upgrade,
    fork,
    open_twice,
    exit_while_compiling,
    start_without_device_runtime,
    exhaust_memory,
];

pub fn copy(rig: &Rig, role: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.env(ROLE, role);
    if rig.device.is_simulator() {
        command.env("DWELL_DEVICE", "sim");
    }
    Ok(command)
}

/// The variable that gives a copy the path of a socket, a file or a folder.
const PATH: &str = "DWELL_TEST_PATH";

pub fn copy_with_path(rig: &Rig, role: &str, path: &Path) -> Result<Command> {
    let mut command = copy(rig, role)?;
    command.env(PATH, path);
    Ok(command)
}

pub fn given_path() -> Result<PathBuf> {
    Ok(std::env::var(PATH)?.into())
}

/// A copy that runs until it is killed, which a drop does too.
pub struct Victim(Child);

impl Victim {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        Ok(Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?))
    }

    /// Waits until it has printed a line.
    pub fn await_line(&mut self) -> Result<()> {
        let output = self.0.stdout.as_mut().expect("it is piped");
        ensure!(BufReader::new(output).read_line(&mut String::new())? > 0, "the copy has ended by itself");
        Ok(())
    }

    /// Stops it as a debugger would, with its files open.
    pub fn suspend(&self) -> Result<()> {
        let (process, mut status) = (self.0.id().cast_signed(), 0);
        // SAFETY: the process is a child that has not been reaped, and the pointer is to a local.
        let waited = unsafe {
            libc::kill(process, libc::SIGSTOP);
            libc::waitpid(process, &mut status, libc::WUNTRACED)
        };
        ensure!(waited == process && libc::WIFSTOPPED(status), "the copy has ended by itself");
        Ok(())
    }

    /// Its standard input stays open until it is dropped.
    pub fn kill(&mut self) -> Result<()> {
        ensure!(self.0.try_wait()?.is_none(), "the copy has ended by itself");
        Ok(self.0.kill()?)
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Runs `work` in a forked child, which then exits. The closure that is returned waits for that.
pub fn in_forked_child(work: impl FnOnce() -> Result<()>) -> impl FnOnce() -> Result<()> {
    // SAFETY: the child uses only dwell and the allocator, which the C library keeps usable.
    let child = unsafe { libc::fork() };
    if child == 0 {
        std::process::exit(work().inspect_err(|error| eprintln!("{error:#}")).is_err().into());
    }
    move || {
        let mut status = -1;
        // SAFETY: the pointer is to a local.
        let ended = unsafe { libc::waitpid(child, &mut status, 0) };
        ensure!(ended == child && status == 0, "the child ended with {status:#x}");
        Ok(())
    }
}

/// The standard error of a command that must succeed.
pub fn errors_of(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let errors = String::from_utf8(output.stderr)?;
    ensure!(output.status.success(), "{}: {errors}", output.status);
    Ok(errors)
}

fn busy_counters(device: &Device) -> Result<[dwell::Client<Counter>; 2]> {
    let counters = [device.start_with::<Counter>(leased(2000))?, device.start_with::<Counter>(exclusive())?];
    for counter in &counters {
        (1..=500).try_for_each(|call| counter.next().map(|reply| assert_eq!(reply, [call, call, 1])))?;
    }
    Ok(counters)
}

fn exit_while_serving() -> Result<()> {
    let device = Device::best()?;
    let counters = busy_counters(&device)?;
    std::mem::forget(device.start_with::<Counter>(leased(600_000_000).park_after(None))?);
    std::thread::spawn(move || while counters[0].next().is_ok() {});
    std::process::exit(42);
}

fn a_process_exits_with_live_services(rig: &Rig) -> Result<()> {
    // Two of its services would never leave within the test's deadline.
    assert_eq!(copy(rig, "exit_while_serving")?.status()?.code(), Some(42));
    Ok(())
}

fn serve_and_upgrade() -> Result<()> {
    for counter in busy_counters(&Device::best()?)? {
        counter.upgrade(&Module::of::<NextCounter>())?;
        assert_eq!(counter.next()?, [501, 501, 2]);
        counter.stop()?;
    }
    Ok(())
}

fn launch_blocking_works_with_a_warning(rig: &Rig) -> Result<()> {
    let errors = errors_of(copy(rig, "serve_and_upgrade")?.env("CUDA_LAUNCH_BLOCKING", "1"))?;
    assert_eq!(errors.contains("warning: CUDA_LAUNCH_BLOCKING=1"), !rig.device.is_simulator(), "{errors}");
    Ok(())
}

fn fork() -> Result<()> {
    let device = Device::best()?;
    let echo = device.start::<Echo>()?;
    let mut mapped = device.mapped::<u32>(2)?;
    mapped.write(&[1, 2])?;
    let uploaded = device.upload(&[3u32, 4])?;
    let cells = device.mapped::<u32>(1)?.into_cells()?;
    let ticket = echo.request().line([5; 8]).submit()?;

    // SAFETY: the child uses only dwell and the allocator, which the C library keeps usable.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let outcomes = [
            echo.line([111; 8]).map(drop),
            echo.clone().line([111; 8]).map(drop),
            echo.request().line([111; 8]).submit().map(drop),
            echo.map().line([[111; 8]]).map(drop),
            ticket.wait().map(drop),
            echo.pause(),
            echo.upgrade(&Module::of::<Echo>()),
            echo.restart().map(drop),
            echo.stop(),
            mapped.write(&[9, 9]),
            mapped.as_mut_slice().map(drop),
            uploaded.to_vec().map(drop),
            cells.write(&[9]),
            device.zeroed::<u8>(1).map(drop),
            device.start::<Counter>().map(drop),
            Device::best().map(drop),
        ];
        for (i, outcome) in outcomes.into_iter().enumerate() {
            assert!(matches!(outcome, Err(Error::Forked { .. })), "operation {i} gave {outcome:?}");
            assert_says(outcome, &["forked"]);
        }
        drop((echo, mapped, uploaded, cells, device));
        std::process::exit(0);
    }
    let mut status = -1;
    // SAFETY: the pointer is to a local.
    let ended = unsafe { libc::waitpid(child, &mut status, 0) };
    ensure!(ended == child && status == 0, "the child ended with {status:#x}");
    assert_eq!((echo.line([222; 8])?, ticket.wait()?, echo.calls()?), ([222; 8], [5; 8], 2));
    assert_eq!([mapped.to_vec()?, uploaded.to_vec()?, cells.to_vec()?].concat(), [1, 2, 3, 4, 0]);
    Ok(echo.stop()?)
}

fn a_forked_child_gets_errors_and_leaves_its_parent_alone(rig: &Rig) -> Result<()> {
    assert_eq!(errors_of(&mut copy(rig, "fork")?)?, "");
    Ok(())
}

fn open_twice() -> Result<()> {
    ensure!(Device::best()?.is_simulator() && Device::best()?.is_simulator(), "it found a GPU");
    Ok(())
}

fn falling_back_to_the_simulator_is_explained_once(rig: &Rig) -> Result<()> {
    let mut command = copy(rig, "open_twice")?;
    let errors = errors_of(command.env_remove("DWELL_DEVICE").env("CUDA_VISIBLE_DEVICES", "typo"))?;
    assert!(errors.starts_with("dwell: using the simulator, since ") && errors.lines().count() == 1, "{errors}");
    assert!(rig.device.is_simulator() || errors.contains("CUDA_VISIBLE_DEVICES"), "{errors}");
    assert_eq!(errors_of(command.env("DWELL_DEVICE", "sim"))?, "");
    Ok(())
}

/// The variable that says how many milliseconds `exit_while_compiling` waits.
const DELAY: &str = "DWELL_TEST_DELAY";

fn exit_while_compiling() -> Result<()> {
    let device = Device::best()?;
    std::thread::spawn(move || device.start::<Team>().map(std::mem::forget));
    std::thread::sleep(Duration::from_millis(std::env::var(DELAY)?.parse()?));
    std::process::exit(42);
}

fn a_process_exits_while_a_thread_compiles(rig: &Rig) -> Result<()> {
    let mut command = copy(rig, "exit_while_compiling")?;
    command.env("CUDA_CACHE_DISABLE", "1");
    let copies = ["5", "40", "200"].map(|delay| command.env(DELAY, delay).spawn());
    for copy in copies {
        let status = copy?.wait()?;
        assert_eq!(status.code(), Some(42), "{status}");
    }
    Ok(())
}

fn start_without_device_runtime() -> Result<()> {
    let device = Device::best()?;
    assert_says(device.start::<Grids>(), &[&std::env::var("DWELL_CUDADEVRT")?, "truncated", "the driver's CUDA 1"]);
    assert_eq!(device.start::<Counter>()?.next()?, [1, 1, 1]);
    Ok(())
}

fn a_truncated_device_runtime_is_named(rig: &Rig) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, format!("!<arch>\n{:48}{:<10}`\n\x7fELF", "cuda_device_runtime.o/", 1_000_000))?;
    errors_of(copy(rig, "start_without_device_runtime")?.env("DWELL_CUDADEVRT", file.path())).map(drop)
}

fn exhaust_memory() -> Result<()> {
    let rig = Rig { device: Device::best()?, soak: false };
    let host_mib = || rig.footprint().map_or(i64::MAX, |[_, _, kib, _]| kib >> 10);
    rig.device.start::<Counter>()?.stop()?;

    // This leaves room for the service's code, and not for the saved state of all its blocks.
    let room = rig.device.zeroed::<u8>(8 << 20)?;
    let mut hoard = Vec::new();
    for bytes in (21..40).rev().map(|bits| 1 << bits) {
        hoard.extend(std::iter::from_fn(|| rig.device.zeroed::<u8>(bytes).ok()));
    }
    drop(room);
    let options = Options::new().spare_on_chip(rig.device.spare_on_chip::<Team>());
    let fail = || match rig.device.start_with::<Team>(options.clone()) {
        Err(Error::OutOfMemory { .. } | Error::StackTooLarge { .. }) => Ok(()),
        // A GPU with few multiprocessors needs less.
        other => Ok(other?.stop()?),
    };
    (0..3).try_for_each(|_| fail())?;
    let before = host_mib();
    (0..20).try_for_each(|_| -> Result<()> { fail() })?;
    ensure!(host_mib() - before < 20, "20 failed starts took {} MiB", host_mib() - before);
    drop(hoard);

    drop((0..400).map(|_| rig.device.mapped::<u8>(2 << 20)).collect::<Result<Vec<_>, _>>()?);
    eventually("only the pool's 512 MiB are left", || host_mib() - before < 600)
}

fn failed_starts_and_dropped_buffers_leave_no_memory_pinned(rig: &Rig) -> Result<()> {
    errors_of(&mut copy(rig, "exhaust_memory")?).map(drop)
}
