//! Builds the table, then checks a stream of lookups from several threads.

use std::num::NonZero;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use dwell::{Client, Device};
use lookup::{MISSING, SLOTS, Table};

const ENTRIES: u32 = SLOTS as u32 / 2;
const CHUNK: u64 = 1 << 18;

/// Looks up keys in a hash table on the GPU's chip. Half of them are there.
#[derive(Parser)]
struct Arguments {
    /// Client threads
    #[arg(long, default_value = "4")]
    threads: NonZero<u16>,
    /// Lookups for each thread
    #[arg(long, default_value = "5000000")]
    keys: u64,
}

/// The table has `key(n)`, with the value `n`, for each `n` below `ENTRIES`.
fn key(n: u32) -> u64 {
    u64::from(n).wrapping_mul(0xd134_2543_de82_ef95)
}

fn main() -> Result<()> {
    let Arguments { threads, keys } = Arguments::parse();
    let device = Device::best()?;
    let table = device.start::<Table>()?;
    let values = Vec::from_iter(0..ENTRIES);
    let entries = table.insert(&device.upload(&Vec::from_iter((0..ENTRIES).map(key)))?, &device.upload(&values)?)?;
    println!("built a table of {entries} entries on {device}");

    let start = Instant::now();
    let spawn = |table: Client<Table>| std::thread::spawn(move || query(&table, keys));
    let workers = Vec::from_iter((0..threads.get()).map(|_| spawn(table.clone())));
    workers.into_iter().try_for_each(|worker| worker.join().expect("a worker does not panic"))?;
    let rate = keys as f64 * f64::from(threads.get()) / start.elapsed().as_secs_f64();
    println!("{threads} threads each had {keys} right answers, at {:.1} million a second in all", rate / 1e6);
    Ok(())
}

fn query(table: &Client<Table>, count: u64) -> Result<()> {
    for first in (0..count).step_by(CHUNK as usize) {
        let numbers = (first..count.min(first + CHUNK)).map(|i| (i % u64::from(2 * ENTRIES)) as u32);
        let values = table.map().find(numbers.clone().map(key))?;
        ensure!(values.into_iter().eq(numbers.map(|n| if n < ENTRIES { n } else { MISSING })), "a wrong answer");
    }
    Ok(())
}
