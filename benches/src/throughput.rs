//! Rates, and how latency grows with threads and with payload.

use std::collections::VecDeque;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dwell::{Client, Device, Ticket};
use dwell_gpu::{Service, U8x16};
use dwell_tests::services::timed::{BusyWorkers, Ping, Wide};

use crate::calls::Call;
use crate::timing::Times;

/// Requests in one `map`.
pub const CHUNK: u32 = 1 << 18;

/// Streams one chunk of 8-byte requests to a lane handler, and checks every reply.
pub fn stream_chunk(client: &Client<Wide>, first: u32) -> Result<()> {
    let replies = client.map().increment((first..first + CHUNK).map(|i| [i; 2]))?;
    let wrong = replies.iter().zip(first + 1..).filter(|&(reply, i)| *reply != [i; 2]).count();
    ensure!(replies.len() == CHUNK as usize && wrong == 0, "a wrong reply");
    Ok(())
}

/// Nanoseconds for each streamed request, with all the threads' requests counted.
pub fn stream(device: &Device, threads: u32, chunks: u32) -> Result<f64> {
    let work = |client: &Client<Wide>, chunks| (0..chunks).try_for_each(|chunk| stream_chunk(client, chunk * CHUNK));
    let (took, _) = together::<Wide, _>(device, threads, |client| work(client, 2), |client| work(client, chunks))?;
    Ok(took.as_nanos() as f64 / f64::from(threads) / f64::from(chunks) / f64::from(CHUNK))
}

/// Nanoseconds for each request to a lane handler when each has a ticket, with thousands in flight.
pub fn stream_tickets(device: &Device, count: u32) -> Result<f64> {
    let work = |client: &Client<Wide>, count| {
        let mut tickets = VecDeque::new();
        let check = |(i, ticket): (u32, Ticket<[u32; 2]>)| {
            ensure!(ticket.wait()? == [i + 1; 2], "a wrong reply");
            Ok(())
        };
        for i in 0..count {
            tickets.push_back((i, client.request().increment([i; 2]).submit()?));
            tickets.pop_front_if(|_| i >= 4096).map_or(Ok(()), check)?;
        }
        tickets.into_iter().try_for_each(check)
    };
    let (took, _) = together::<Wide, _>(device, 1, |client| work(client, count / 10), |client| work(client, count))?;
    Ok(took.as_nanos() as f64 / f64::from(count))
}

/// Blocking calls from several threads: nanoseconds for each with all counted, and their latencies.
pub fn calls(device: &Device, threads: u32, rounds: u32) -> Result<(f64, Times)> {
    let work = |client: &Client<Ping>| Times::of(rounds, || Ok(client.ping([1; 8]).map(drop)?));
    let (took, times) = together::<Ping, _>(device, threads, |_| Ok(()), work)?;
    let calls = f64::from(threads) * f64::from(rounds + rounds / 10);
    Ok((took.as_nanos() as f64 / calls, times.into_iter().fold(Times::default(), Times::merge)))
}

/// Nanoseconds for each keyed call of 40 µs, with all counted, when each of eight threads has a worker to itself.
pub fn keyed_calls(device: &Device, rounds: u32) -> Result<f64> {
    const THREADS: u32 = 8;
    let keys = AtomicU64::new(0);
    let work = |client: &Client<BusyWorkers>, rounds| {
        let key = keys.fetch_add(1, Ordering::Relaxed);
        (0..rounds).try_for_each(|_| Ok(client.work(key, 40).map(drop)?))
    };
    let (took, _) =
        together::<BusyWorkers, _>(device, THREADS, |client| work(client, rounds / 10), |client| work(client, rounds))?;
    Ok(took.as_nanos() as f64 / f64::from(THREADS * rounds))
}

/// Gives each thread a client, and times them from the moment when all have warmed up.
fn together<S: Service, T: Send>(
    device: &Device,
    threads: u32,
    warm_up: impl Fn(&Client<S>) -> Result<()> + Sync,
    work: impl Fn(&Client<S>) -> Result<T> + Sync,
) -> Result<(Duration, Vec<T>)>
where
    Client<S>: Clone + Send,
{
    let service = device.start::<S>()?;
    let ready = Barrier::new(threads as usize + 1);
    let run = |client| {
        let warm = warm_up(&client);
        ready.wait();
        warm.and_then(|()| work(&client))
    };
    std::thread::scope(|scope| {
        let workers = Vec::from_iter((0..threads).map(|_| service.clone()).map(|client| scope.spawn(|| run(client))));
        ready.wait();
        let start = Instant::now();
        let results =
            workers.into_iter().map(|worker| worker.join().expect("a worker does not panic")).collect::<Result<_>>()?;
        Ok((start.elapsed(), results))
    })
}

/// A call whose handler sums this many bytes: inline up to 2 KiB, and otherwise in a mapped buffer.
pub fn payload(device: &Device, bytes: usize) -> Result<Call> {
    let service = device.start::<Wide>()?;
    let chunks = vec![U8x16::from([1; 16]); bytes / 16];
    let mut buffer = device.mapped(chunks.len())?;
    buffer.write(&chunks)?;
    Ok(Box::new(move || {
        let sum = if bytes <= 2048 { service.sum_inline(&chunks) } else { service.sum_buffer(&buffer) }?;
        ensure!(sum as usize == bytes, "a wrong sum");
        Ok(())
    }))
}
