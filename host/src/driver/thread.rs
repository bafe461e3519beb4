//! A thread that makes driver calls for others, so that no caller waits without a deadline and no `Drop` waits at all.
//!
//! Any driver call can block for as long as another thread holds the driver's lock. A device has two of these threads, so
//! that copies do not queue behind the calls that wait for every kernel.

use std::sync::Arc;
use std::sync::mpsc::{self, TryRecvError};
use std::time::{Duration, Instant};

use super::clearance::Clearance;
use super::registry::Registry;
use super::resident::{DriverRole, Scope, TURN};
use crate::backend::Backend;
use crate::wait::Waiter;
use crate::{Error, Result};

/// How long a caller waits for one job.
pub const DRIVER_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the thread looks for more work before it sleeps. Waking it takes longer than a small copy does.
const LINGER: Duration = Duration::from_micros(200);

type Work = Box<dyn FnOnce(&dyn Backend) + Send>;

struct Job {
    /// The services that must be off the device while it runs.
    scope: Scope,
    work: Work,
}

/// The queue of a thread that runs jobs in order, each with the services in its scope off the device.
pub struct DriverThread(mpsc::Sender<Job>);

/// The result of a job that may not have run yet.
pub struct PendingJob<T>(mpsc::Receiver<Result<T>>);

impl DriverThread {
    pub fn spawn(role: DriverRole, backend: Arc<dyn Backend>, registry: Arc<Registry>) -> Result<Self> {
        let (sender, jobs) = mpsc::channel();
        let name = match role {
            DriverRole::Blocking => "dwell-driver",
            DriverRole::Copying => "dwell-copy",
        };
        let thread = std::thread::Builder::new().name(name.into());
        let spawned = thread.spawn(move || serve(&jobs, role, &*backend, &registry));
        spawned.map_err(Error::system("start a thread for the driver"))?;
        Ok(Self(sender))
    }

    /// Runs a job later.
    pub fn defer(&self, scope: Scope, work: impl FnOnce(&dyn Backend) + Send + 'static) {
        // The thread outlives every sender.
        let _ = self.0.send(Job { scope, work: Box::new(work) });
    }

    /// As `defer`, for a job with a result. If nobody waits for that it is dropped, so it must own what it allocates.
    pub fn submit<T: Send + 'static>(
        &self,
        scope: Scope,
        work: impl FnOnce(&dyn Backend) -> Result<T> + Send + 'static,
    ) -> PendingJob<T> {
        let (sender, result) = mpsc::channel();
        self.defer(scope, move |backend| drop(sender.send(work(backend))));
        PendingJob(result)
    }
}

impl<T> PendingJob<T> {
    /// Waits for the job, which messages call `what`. After a timeout it may still run.
    pub fn wait(self, what: &str, timeout: Duration) -> Result<T> {
        let waiter = Waiter::new(timeout);
        loop {
            match self.0.try_recv() {
                Ok(result) => return result,
                Err(TryRecvError::Empty) => {
                    waiter.pause(|| format!("{what}, which can wait for running kernels and handlers,"))?
                }
                Err(TryRecvError::Disconnected) => {
                    let reason = "its thread for the driver has ended".into();
                    return Err(Error::System { what: "use the device", reason });
                }
            }
        }
    }
}

fn serve(jobs: &mpsc::Receiver<Job>, role: DriverRole, backend: &dyn Backend, registry: &Registry) {
    let mut next = None;
    while let Some(Job { scope, work }) = next.take().or_else(|| await_job(jobs)) {
        let _clearance = Clearance::obtain(registry, role, scope);
        let began = Instant::now();
        work(backend);
        // Jobs that have queued up share the clearance, until the services are due their turn.
        next = jobs.try_recv().ok();
        while let Some(job) = next.take_if(|job| job.scope == scope && began.elapsed() < TURN) {
            (job.work)(backend);
            next = jobs.try_recv().ok();
        }
    }
}

/// Gives `None` once the device has gone.
fn await_job(jobs: &mpsc::Receiver<Job>) -> Option<Job> {
    let start = Instant::now();
    while start.elapsed() < LINGER {
        if let Ok(job) = jobs.try_recv() {
            return Some(job);
        }
        std::thread::yield_now();
    }
    jobs.recv().ok()
}
