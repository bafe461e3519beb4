//! A service answers a steady stream of calls while the program does what would deadlock against an
//! ordinary persistent kernel.
//!
//! `live_load [NEXT.dwell]` upgrades from that module file, or else from a copy built into the program.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dwell::{Client, Device, Module};
use live_load::Tickets;

fn main() -> Result<()> {
    let next = match std::env::args_os().nth(1) {
        Some(path) => Module::read(path)?,
        None => Module::of::<live_load_next::Tickets>(),
    };
    let device = Device::best()?;
    println!("running on {device}");
    let tickets = device.start::<Tickets>()?;
    let done = AtomicBool::new(false);

    std::thread::scope(|scope| {
        let caller = scope.spawn(|| call_until(&done, &tickets));
        let disturbed = disturb(&device, &tickets, &next);
        done.store(true, Relaxed);
        caller.join().expect("the caller does not panic").and(disturbed)
    })
}

fn call_until(done: &AtomicBool, tickets: &Client<Tickets>) -> Result<()> {
    let mut calls = 0;
    let mut longest = Duration::ZERO;
    loop {
        let last = done.load(Relaxed);
        let start = Instant::now();
        let [number, version] = tickets.take()?;
        calls += 1;
        longest = longest.max(start.elapsed());
        ensure!(number == calls, "call {calls} got number {number}");
        if last {
            println!("{calls} calls, all in order; the longest took {longest:.1?}, and the last ran version {version}");
            return Ok(());
        }
    }
}

fn disturb(device: &Device, tickets: &Client<Tickets>, next: &Module) -> Result<()> {
    let large = timed("allocated 800 MB", || device.zeroed::<u8>(800_000_000))?;
    // Dropping only queues the free, and the next allocation waits for it.
    timed("freed it", || {
        drop(large);
        device.zeroed::<u8>(1)
    })?;
    timed("loaded a second module and called it", || device.start::<hello::Scores>()?.scale(1.0))?;
    timed("upgraded the first", || tickets.upgrade(next))
}

fn timed<T>(what: &str, work: impl FnOnce() -> dwell::Result<T>) -> Result<T> {
    let start = Instant::now();
    let result = work()?;
    println!("{what} in {:.1?}", start.elapsed());
    Ok(result)
}
