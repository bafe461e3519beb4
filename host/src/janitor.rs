//! A thread for each device that makes the driver calls which can block, so that no caller and no
//! `Drop` waits forever.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use crate::backend::Backend;
use crate::roster::Roster;
use crate::wait::Waiter;
use crate::{Error, Result};

/// How long a caller waits for one operation.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// How long the janitor waits for services to make way, and how soon it tries again.
const RETRY: Duration = Duration::from_millis(100);

/// How often a caller looks up from its wait.
const GLANCE: Duration = Duration::from_millis(5);

type Work = Box<dyn FnOnce(&dyn Backend) + Send>;

struct Job {
    work: Work,
    /// Whether it waits for every kernel. If so it is put off while a handler overruns: it would
    /// wait too, and might hold the driver's lock against the other services meanwhile.
    blocks: bool,
}

pub struct Janitor(mpsc::Sender<Job>);

impl Janitor {
    pub fn spawn(backend: Arc<dyn Backend>, roster: Arc<Roster>) -> Result<Self> {
        let (sender, jobs) = mpsc::channel();
        let thread = std::thread::Builder::new().name("dwell-janitor".into());
        thread.spawn(move || serve(&jobs, &*backend, &roster)).map_err(Error::system("start the janitor's thread"))?;
        Ok(Self(sender))
    }

    /// Runs a blocking operation later.
    pub fn defer(&self, work: impl FnOnce(&dyn Backend) + Send + 'static) {
        // The thread outlives every sender.
        let _ = self.0.send(Job { work: Box::new(work), blocks: true });
    }

    /// Runs an operation after those deferred so far, and waits for it. After a timeout it may still run.
    pub fn run<T: Send + 'static>(
        &self,
        what: &str,
        blocks: bool,
        work: impl FnOnce(&dyn Backend) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, result) = mpsc::channel();
        let _ = self.0.send(Job { work: Box::new(move |backend| drop(sender.send(work(backend)))), blocks });
        let waiter = Waiter::new(PATIENCE).never_sleeping();
        loop {
            match result.recv_timeout(GLANCE) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) => {
                    waiter.pause(|| format!("{what}, which waits for running kernels and handlers,"))?
                }
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::System {
                        what: "use the device",
                        reason: "the janitor's thread has ended".into(),
                    });
                }
            }
        }
    }
}

fn serve(jobs: &mpsc::Receiver<Job>, backend: &dyn Backend, roster: &Roster) {
    let mut waiting = VecDeque::new();
    loop {
        match jobs.recv_timeout(if waiting.is_empty() { Duration::MAX } else { RETRY }) {
            Ok(job) => waiting.push_back(job),
            Err(RecvTimeoutError::Disconnected) if waiting.is_empty() => return,
            Err(_) => {}
        }
        waiting.extend(jobs.try_iter());
        let mut overrun = false;
        for job in std::mem::take(&mut waiting) {
            let clearance = match job.blocks {
                true if overrun => None,
                true => roster.clear(RETRY).ok(),
                false => roster.clear_exclusive(RETRY).ok(),
            };
            overrun |= clearance.is_none();
            match clearance {
                Some(_clearance) => (job.work)(backend),
                None => waiting.push_back(job),
            }
        }
    }
}
