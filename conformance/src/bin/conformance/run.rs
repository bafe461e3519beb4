//! Choosing the cases, and running them on a device.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dwell::{Device, Error, Module, Options};
use dwell_conformance::host::{Case, GROUPS, Group, Route, Shard};
use dwell_shared::module::ModuleFile;

use crate::journal::{Entry, Journal, Verdict};
use crate::{Selection, compare, inputs};

/// The status with which the process asks for a successor, since it can no longer use the device.
pub const DEVICE_LOST: i32 = 3;
/// Each thread has a service on the device, which holds 32.
const MAX_THREADS: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(20);

/// The chosen cases of one shard, from one image.
pub struct Work {
    pub group: &'static Group,
    shard: &'static Shard,
    /// The image's compute capability. The simulator has no image.
    sm: Option<u32>,
    /// Each case's index in the shard, and its full name.
    pub cases: Vec<(usize, String)>,
}

impl Work {
    pub fn image(&self) -> String {
        self.sm.map_or("simulator".into(), |sm| format!("sm_{sm}"))
    }

    /// Options with a module that has only this image, so that the device cannot choose another.
    fn options(&self) -> Result<Options> {
        let options = Options::new().timeout(TIMEOUT);
        let Some(sm) = self.sm else { return Ok(options) };
        let mut file = module_file(self.shard)?;
        file.images.retain(|image| image.sm == sm);
        Ok(options.module(Module::from_bytes(&file.encode())?))
    }
}

fn module_file(shard: &Shard) -> Result<ModuleFile> {
    Ok(ModuleFile::decode(shard.module.context("this binary was built without code for a GPU")?)?)
}

/// All that is to be run.
pub fn plan(selection: &Selection) -> Result<Vec<Work>> {
    let is_chosen = |name: &str| {
        let has = |texts: &[String]| texts.iter().any(|text| name.contains(text));
        (selection.filters.is_empty() || has(&selection.filters)) && !has(&selection.skip)
    };
    let mut plan = Vec::new();
    for group in GROUPS {
        for shard in group.shards {
            let name = |case: &Case| [group.name, shard.prefix, case.name].join("::").replace("::::", "::");
            let cases: Vec<_> = shard.cases.iter().map(name).enumerate().filter(|(_, name)| is_chosen(name)).collect();
            if cases.is_empty() {
                continue;
            }
            let images = match selection.simulator {
                true => vec![None],
                false => module_file(shard)?.images.iter().map(|image| Some(image.sm)).collect(),
            };
            let images = images.into_iter().filter(|&sm| selection.image.is_none() || sm == selection.image);
            plan.extend(images.map(|sm| Work { group, shard, sm, cases: cases.clone() }));
        }
    }
    ensure!(!plan.is_empty(), "the filters and `--image` leave no case to run; `--list` alone names the cases");
    Ok(plan)
}

/// Runs the cases that the journal does not have yet, and adds their verdicts to it.
pub fn on_device(selection: &Selection, journal: &Path) -> Result<()> {
    let device = match selection.simulator {
        true => Device::simulator()?,
        false => Device::cuda(selection.gpu).context(
            "the suite needs a GPU (`--simulator` runs it without one, which proves nothing about the compiler)",
        )?,
    };
    let done = Journal::read(journal)?;
    let mut plan = plan(selection)?;
    for work in &mut plan {
        let image = work.image();
        work.cases.retain(|(_, name)| done.verdict(name, &image).is_none());
    }
    plan.retain(|work| !work.cases.is_empty());
    // The largest first, so that no thread is left compiling one at the end.
    plan.sort_by_key(|work| work.shard.module.map(<[u8]>::len));

    let journal = File::options().append(true).open(journal)?;
    Entry::Device(device.to_string()).append(&journal)?;
    let threads = if device.is_simulator() { 1 } else { thread::available_parallelism()?.get().min(MAX_THREADS) };
    let most_inputs = selection.inputs.map_or(usize::MAX, |count| count as usize);
    let run = Run { device, journal, most_inputs, waiting: Mutex::new(plan), turn: Mutex::new(()) };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(|| run.take_work())).collect();
        threads.into_iter().try_for_each(|thread| thread.join().ok().context("a case panicked on the host")?)
    })
}

/// What the threads share. They compile and compare side by side.
struct Run {
    device: Device,
    journal: File,
    most_inputs: usize,
    waiting: Mutex<Vec<Work>>,
    /// Only one case runs on the device at a time, so that it is known which one lost the context.
    turn: Mutex<()>,
}

impl Run {
    fn take_work(&self) -> Result<()> {
        let next = || self.waiting.lock().unwrap().pop();
        std::iter::from_fn(next).try_for_each(|work| self.run(&work))
    }

    fn run(&self, work: &Work) -> Result<()> {
        let options = work.options()?;
        let mut known_inputs = HashMap::new();
        let mut service = None;
        for (done, (index, name)) in work.cases.iter().enumerate() {
            let runner = match service.take().map_or_else(|| (work.shard.start)(&self.device, options.clone()), Ok) {
                Ok(runner) => service.insert(runner),
                Err(error) => return self.did_not_start(work, done, &error),
            };
            let case = &work.shard.cases[*index];
            let count = self.most_inputs.min(match case.route {
                Route::Spread if case.operands.is_empty() => 32,
                Route::Spread => work.group.inputs,
                Route::Calls => 128,
                Route::HandOffs => 6,
            });
            let inputs = known_inputs.entry((case.operands, count));
            let inputs = inputs.or_insert_with(|| inputs::generate(case.operands, count));

            let turn = self.turn.lock();
            let records = runner(*index, inputs);
            if let Err(error) = &records {
                self.record(work, name, Verdict::Failed(format!("while it was running: {error}")))?;
                leave_if_lost(error);
            }
            drop(turn);
            match records {
                Ok(records) => {
                    let differences = compare::differences(case, inputs, &records);
                    self.record(work, name, differences.map_or(Verdict::Agreed, Verdict::Failed))?;
                }
                // A panic ends the service, so the next case starts another.
                Err(_) => service = None,
            }
        }
        Ok(())
    }

    /// Gives a verdict to the cases from `first` on.
    fn did_not_start(&self, work: &Work, first: usize, error: &Error) -> Result<()> {
        // If a running case has lost the device, its thread keeps the turn, and ends the process.
        let _turn = self.turn.lock();
        let verdict = match error {
            Error::Module { reason, .. } if reason.contains("has no code for sm_") => Verdict::Skipped,
            _ => Verdict::Failed(format!("its service did not start: {error}")),
        };
        work.cases[first..].iter().try_for_each(|(_, name)| self.record(work, name, verdict.clone()))?;
        leave_if_lost(error);
        Ok(())
    }

    fn record(&self, work: &Work, case: &str, verdict: Verdict) -> Result<()> {
        Entry::Result { image: work.image(), case: case.into(), verdict }.append(&self.journal)
    }
}

/// After a timeout too, since no service can start beside a handler that never returns.
fn leave_if_lost(error: &Error) {
    if matches!(error, Error::DeviceLost { .. } | Error::Timeout { .. }) {
        // `process::exit` would tear the driver down under the threads that are compiling.
        // SAFETY: the call takes only a number, and the journal has no buffer to lose.
        unsafe { libc::_exit(DEVICE_LOST) }
    }
}
