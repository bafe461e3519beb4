//! Rates of requests, from one thread or several.

use std::collections::VecDeque;
use std::sync::Barrier;
use std::time::Instant;

use anyhow::{Result, ensure};
use dwell::{Client, Device, Ticket};
use dwell_gpu::Service;
use dwell_tests::services::timed::{BusyWorkers, Ping, Wide};

use crate::timing::{Sampler, Tally};

/// A round is one `map` of so many 8-byte requests to a lane handler, from each thread. Every reply is checked.
pub fn stream(device: &Device, threads: u32, chunk: u32) -> Result<Sampler> {
    on_threads::<Wide>(device, threads, chunk, move |client, _, rounds, _| {
        (0..rounds).try_for_each(|round| {
            let first = round % 256 * chunk;
            let replies = client.map().increment((first..first + chunk).map(|i| [i; 2]))?;
            ensure!(replies.len() == chunk as usize && are_right(&replies, first), "a wrong reply");
            Ok(())
        })
    })
}

/// As `stream` from one thread, with all the rounds in one `map_chunks`.
pub fn stream_chunks(device: &Device, chunk: u32) -> Result<Sampler> {
    on_threads::<Wide>(device, 1, chunk, move |client, _, rounds, _| {
        let requests = rounds as usize * chunk as usize;
        let mut answered = 0;
        let mut is_right = true;
        client.map_chunks().increment((0..requests).map(|i| [i as u32; 2]), |replies| {
            is_right &= are_right(replies, answered as u32);
            answered += replies.len();
        })?;
        ensure!(answered == requests && is_right, "a wrong reply");
        Ok(())
    })
}

/// Whether these answer the requests that count up from `first`. Like the baseline's check it has no branch, and so uses vector
/// instructions.
fn are_right(replies: &[[u32; 2]], first: u32) -> bool {
    let mut expected = first;
    let mut wrong_bits = 0;
    for [low, high] in replies {
        expected = expected.wrapping_add(1);
        wrong_bits |= (low ^ expected) | (high ^ expected);
    }
    wrong_bits == 0
}

/// As `stream` from one thread, with a ticket for each request and thousands in flight.
pub fn stream_tickets(device: &Device, chunk: u32) -> Result<Sampler> {
    on_threads::<Wide>(device, 1, chunk, move |client, _, rounds, _| {
        let mut tickets = VecDeque::new();
        let check = |(i, ticket): (u32, Ticket<[u32; 2]>)| {
            ensure!(ticket.wait()? == [i + 1; 2], "a wrong reply");
            Ok(())
        };
        for i in (0..rounds).flat_map(|_| 0..chunk) {
            tickets.push_back((i, client.request().increment([i; 2]).submit()?));
            if tickets.len() > 4096 {
                tickets.pop_front().map_or(Ok(()), check)?;
            }
        }
        tickets.into_iter().try_for_each(check)
    })
}

/// A round is one blocking call from each thread.
pub fn calls(device: &Device, threads: u32) -> Result<Sampler> {
    on_threads::<Ping>(device, threads, 1, |client, _, rounds, tally| {
        (0..rounds).try_for_each(|_| tally.time(|| Ok(client.ping([1; 8]).map(drop)?)))
    })
}

/// A round is one keyed call of 40 µs from each thread, to a worker of its own.
pub fn keyed_calls(device: &Device, threads: u32) -> Result<Sampler> {
    on_threads::<BusyWorkers>(device, threads, 1, |client, thread, rounds, _| {
        (0..rounds).try_for_each(|_| Ok(client.work(thread, 40).map(drop)?))
    })
}

/// A case in which each thread has a client, and runs `work` with its own number, the rounds and a tally. Its figure is the
/// nanoseconds for each request, with all the threads' `requests` of a round counted.
fn on_threads<S: Service>(
    device: &Device,
    threads: u32,
    requests: u32,
    work: impl Fn(&Client<S>, u64, u32, &mut Tally) -> Result<()> + Sync + 'static,
) -> Result<Sampler>
where
    Client<S>: Clone + Sync,
{
    let clients = vec![device.start::<S>()?; threads as usize];
    Ok(Box::new(move |rounds, tally| {
        let ready = Barrier::new(clients.len());
        let run = |(number, client)| {
            let mut own = Tally::default();
            ready.wait();
            let start = Instant::now();
            work(client, number, rounds, &mut own).map(|()| (start, Instant::now(), own))
        };
        let results = std::thread::scope(|scope| {
            let workers = Vec::from_iter((0..).zip(&clients).map(|own| scope.spawn(move || run(own))));
            workers
                .into_iter()
                .map(|worker| worker.join().expect("a worker does not panic"))
                .collect::<Result<Vec<_>>>()
        })?;
        let first_start = results.iter().map(|(start, ..)| *start).min();
        let last_end = results.iter().map(|(_, end, _)| *end).max();
        let took = first_start.zip(last_end).map(|(start, end)| end - start).unwrap_or_default();
        tally.record_rate("ns_per_request", took, u64::from(threads) * u64::from(rounds) * u64::from(requests));
        results.into_iter().for_each(|(.., own)| tally.absorb(own));
        Ok(())
    }))
}
