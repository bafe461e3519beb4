//! Calls from attached processes. Each is a copy of the benchmark's program, which reads counts of rounds and prints their times.

use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use dwell::{Device, Options};
use dwell_tests::services::timed::Ping;

use crate::timing::{Sampler, Tally};

/// The variable that gives a copy the socket to attach to.
const SOCKET: &str = "DWELL_BENCH_SOCKET";

/// If this process is such a copy, makes its calls and returns true. Each benchmark program starts with this.
pub fn call_if_copy() -> Result<bool> {
    let Some(socket) = std::env::var_os(SOCKET) else { return Ok(false) };
    let service = dwell::attach::<Ping>(socket)?;
    let mut out = BufWriter::new(io::stdout().lock());
    let now = || SystemTime::UNIX_EPOCH.elapsed();
    for line in io::stdin().lines() {
        let rounds: u32 = line?.parse()?;
        let mut times = Vec::with_capacity(rounds as usize);
        let first_start = now()?;
        for round in 0..rounds {
            let start = Instant::now();
            ensure!(service.ping([round; 8])? == [round + 1; 8], "a wrong reply");
            times.push(start.elapsed());
        }
        [first_start, now()?].iter().chain(&times).try_for_each(|time| write!(out, "{} ", time.as_nanos()))?;
        writeln!(out)?;
        out.flush()?;
    }
    Ok(true)
}

/// It ends when its standard input closes.
struct Caller {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Caller {
    fn begin(&mut self, rounds: u32) -> Result<()> {
        Ok(self.process.stdin.as_mut().context("it is piped")?.write_all(format!("{rounds}\n").as_bytes())?)
    }

    /// Adds the time of each call to the tally, and gives the time of day at which the rounds began and ended.
    fn finish(&mut self, tally: &mut Tally) -> Result<[Duration; 2]> {
        let mut line = String::new();
        self.output.read_line(&mut line)?;
        let times = line.split_whitespace().map(|time| time.parse().map(Duration::from_nanos));
        let times = times.collect::<Result<Vec<_>, _>>()?;
        let (ends, calls) = times.split_first_chunk().context("an attached process has failed")?;
        calls.iter().for_each(|&time| tally.record(time));
        Ok(*ends)
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}

/// A round is one checked call, with 32 bytes each way, from each process. The figures are those of `call` and `call_threads_8`.
pub fn calls(device: &Device, processes: u32) -> Result<Sampler> {
    let folder = tempfile::tempdir()?;
    let socket = folder.path().join("ping");
    let service = device.start_with::<Ping>(Options::new().share(&socket))?;
    let spawn = |_| {
        let mut command = Command::new(std::env::current_exe()?);
        let mut process = command.env(SOCKET, &socket).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(process.stdout.take().context("it is piped")?);
        let mut caller = Caller { process, output };
        // Once it has answered, it has attached.
        caller.begin(0)?;
        caller.finish(&mut Tally::default()).map(|_| caller)
    };
    let mut callers = (0..processes).map(spawn).collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |rounds, tally| {
        let _shared = (&service, &folder);
        callers.iter_mut().try_for_each(|caller| caller.begin(rounds))?;
        let mut calls = Tally::default();
        let spans = callers.iter_mut().map(|caller| caller.finish(&mut calls)).collect::<Result<Vec<_>>>()?;
        let first_start = spans.iter().map(|[start, _]| *start).min().unwrap_or_default();
        let last_end = spans.iter().map(|[_, end]| *end).max().unwrap_or_default();
        tally.record_rate(
            "ns_per_request",
            last_end.saturating_sub(first_start),
            u64::from(processes) * u64::from(rounds),
        );
        tally.absorb(calls);
        Ok(())
    }))
}
