//! Many requests in flight, from many threads.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use dwell::{Device, TrySubmitError, Wait};
use dwell_tests::services::counter::Counter;
use dwell_tests::services::described::{Depot, Point};
use dwell_tests::services::echo::Echo;
use dwell_tests::services::stream::{Stream, scrambled};
use futures::executor::block_on;

use crate::rig::{Rig, Test, assert_says, eventually, leased, on_threads};

pub const TESTS: &[Test] = crate::tests![
    a_lane_request_does_not_wait_for_an_earlier_flow,
    tickets_run_in_order_and_are_collected_in_any,
    a_full_ring_hands_the_request_back,
    a_dropped_tickets_reply_reaches_nobody_and_its_request_still_runs,
    lane_requests_keep_their_order_among_block_requests,
    map_serves_any_method_and_any_count,
    map_chunks_hands_over_replies_in_order_while_items_still_come,
    map_chunks_outlives_a_closure_that_calls_or_panics,
    map_chunks_ends_at_its_closures_first_error,
    map_chunks_hands_over_the_replies_before_a_failure,
    a_panic_in_a_batch_fails_every_ticket,
    tickets_are_awaited_under_two_executors,
    an_awaited_ticket_ends_with_a_timeout_or_a_stop,
    soak_streams_from_eight_threads_are_right_and_take_no_more_memory,
    no_thread_of_seventy_is_starved,
    handles_are_made_used_and_dropped_on_three_threads,
];

fn tickets_run_in_order_and_are_collected_in_any(rig: &Rig) -> Result<()> {
    let device = if rig.device.is_simulator() { Device::strict_simulator(5)? } else { rig.device.clone() };
    let counter = device.start::<Counter>()?;
    let echo = device.start::<Echo>()?;
    let mut tickets: Vec<_> = (1..=3000).map(|call| (call, counter.request().next().submit())).collect();
    assert_eq!(counter.next()?, [3001, 3001, 1]);
    fastrand::shuffle(&mut tickets);
    tickets
        .into_iter()
        .try_for_each(|(call, ticket)| ticket?.wait().map(|reply| assert_eq!(reply, [call, call, 1])))?;

    let pairs = (0..600).map(|i| (i, echo.request().longest(&[i; 512]).submit(), echo.request().line([i; 8]).submit()));
    for (i, long, short) in pairs.collect::<Vec<_>>() {
        assert_eq!((short?.wait()?, long?.wait()?), ([i; 8], [i; 512]));
    }
    Ok(())
}

fn a_full_ring_hands_the_request_back(rig: &Rig) -> Result<()> {
    let echo = rig.device.start::<Echo>()?;
    echo.pause()?;
    let mut tickets = Vec::new();
    let request = loop {
        match echo.request().line([tickets.len() as u32; 8]).try_submit() {
            Ok(ticket) => tickets.push(ticket),
            Err(TrySubmitError::Full(request)) => break request,
            Err(error) => bail!(error.to_string()),
        }
    };
    assert_eq!(tickets.len(), 128);
    assert!(!tickets[0].is_ready());
    echo.set_timeout(Duration::from_millis(20));
    assert_says(echo.nothing(), &["`Echo::nothing`", "was not sent"]);
    assert_says(block_on(echo.request().nothing().reply()), &["`Echo::nothing`", "was not sent"]);
    assert_says(echo.request().digest(&[0; 3000]).try_submit(), &["3000 bytes"]);

    echo.set_timeout(Duration::from_secs(10));
    echo.resume()?;
    tickets.push(request.submit()?);
    tickets.into_iter().zip(0..).try_for_each(|(ticket, i)| ticket.wait().map(|reply| assert_eq!(reply, [i; 8])))?;
    assert_eq!(echo.calls()?, 129);
    Ok(())
}

fn a_dropped_tickets_reply_reaches_nobody_and_its_request_still_runs(rig: &Rig) -> Result<()> {
    let stream = rig.device.start_with::<Stream>(leased(200).park_after(Some(Duration::from_millis(1))))?;
    for x in 0..2000 {
        drop((stream.request().scramble(!x).submit()?, stream.request().set_offset(0).submit()?));
        let kept = stream.request().scramble(x).submit()?;
        drop(stream.request().scramble(x + 1).submit()?);
        assert_eq!(kept.wait()?, scrambled(x));
    }
    eventually("it has parked", || !stream.stats().resident)?;
    let mut receiver = stream.events(dwell::Overflow::Lose)?;
    drop(stream.clone().request().emit(0).submit()?);
    assert_eq!(receiver.receive()?.sequence, 0);
    Ok(())
}

fn lane_requests_keep_their_order_among_block_requests(rig: &Rig) -> Result<()> {
    let stream = rig.device.start::<Stream>()?;
    let mut rng = fastrand::Rng::with_seed(8);
    let mut offset = 0;
    let mut tickets = Vec::new();
    for x in 0..100_000 {
        let (request, expected) = match rng.u16(..if x < 2000 { 3 } else { 30_000 }) {
            0 => (stream.request().set_offset(x), std::mem::replace(&mut offset, x)),
            _ => (stream.request().scramble(x), scrambled(x).wrapping_add(offset)),
        };
        tickets.push((request.submit()?, expected));
    }
    Ok(tickets.into_iter().try_for_each(|(ticket, expected)| ticket.wait().map(|reply| assert_eq!(reply, expected)))?)
}

fn map_serves_any_method_and_any_count(rig: &Rig) -> Result<()> {
    let stream = rig.device.start::<Stream>()?;
    for count in [0, 1, 16_384, 16_385, 100_000] {
        assert_eq!(stream.map().scramble(0..count)?, Vec::from_iter((0..count).map(scrambled)));
    }
    let items = Vec::from_iter((0..20_000u32).map(|i| (i as u8, [0, 0, i / 3], i as u16 / 7)));
    assert_eq!(stream.map().uneven(&items)?, Vec::from_iter(items.iter().map(|&(a, b, c)| [a, b[2] as u8, c as u8])));
    assert_eq!(stream.uneven(1, &[0, 0, 2], 3)?, [1, 2, 3]);
    assert_eq!(stream.map().check(0..256)?.len(), 256);
    assert_eq!(stream.map().set_offset(1..=1000)?, Vec::from_iter(0..1000));
    Ok(())
}

fn map_chunks_hands_over_replies_in_order_while_items_still_come(rig: &Rig) -> Result<()> {
    let stream = rig.device.start::<Stream>()?;
    stream.map_chunks().scramble(0..0, |_| Err(anyhow!("there are no replies")))??;

    // The items end only once replies have come, so nothing can be waiting for them all.
    let answered = Cell::new(0);
    let mut sent = 0;
    let items = (0..).take_while(|_| answered.get() < 40_000).inspect(|_| sent += 1);
    stream.map_chunks().scramble(items, |replies| {
        let first = answered.replace(answered.get() + replies.len() as u64);
        assert!(!replies.is_empty() && replies.iter().copied().eq((first..answered.get()).map(scrambled)));
    })?;
    assert_eq!(answered.get(), sent);

    let mut units = 0;
    stream.map_chunks().check(0..256, |replies: &[()]| units += replies.len())?;
    let mut offsets = Vec::new();
    stream.map_chunks().set_offset(1..=1000, |replies| offsets.extend_from_slice(replies))?;
    assert_eq!((units, offsets), (256, Vec::from_iter(0..1000)));
    Ok(())
}

fn map_chunks_outlives_a_closure_that_calls_or_panics(rig: &Rig) -> Result<()> {
    let stream = rig.device.start::<Stream>()?;
    let mut inner = Vec::new();
    stream.map_chunks().scramble(0..70_000, |_| inner.push(stream.map().scramble([7]).ok()))?;
    assert!(inner.len() > 1 && inner.iter().all(|replies| *replies == Some(vec![scrambled(7)])));

    let give_up = || stream.map_chunks().scramble(0..70_000, |_| -> Result<()> { resume_unwind(Box::new(())) });
    assert!(catch_unwind(AssertUnwindSafe(give_up)).is_err());
    assert_eq!(stream.map().scramble(0..70_000)?, Vec::from_iter((0..70_000).map(scrambled)));
    Ok(())
}

fn map_chunks_ends_at_its_closures_first_error(rig: &Rig) -> Result<()> {
    let stream = rig.device.start::<Stream>()?;
    let mut chunks = 0;
    let mut refuse_every_second = |_: &[u64]| {
        chunks += 1;
        if chunks % 2 == 0 { Err(chunks) } else { Ok(()) }
    };
    assert_eq!(stream.map_chunks().scramble(0.., &mut refuse_every_second)?, Err(2));
    assert_eq!(stream.map_chunks().set_offset(std::iter::repeat(0), &mut refuse_every_second)?, Err(4));
    assert_eq!(stream.map().scramble(0..70_000)?, Vec::from_iter((0..70_000).map(scrambled)));
    Ok(())
}

fn map_chunks_hands_over_the_replies_before_a_failure(rig: &Rig) -> Result<()> {
    for pauses in [true, false] {
        let counter = rig.device.start::<Counter>()?;
        let items = (0..1000).map(|item| {
            if item == 50 {
                // A client's requests run in order, so this one follows the first fifty.
                counter.next().expect("it answers");
                if pauses { counter.pause() } else { counter.stop() }.expect("it obeys");
            }
        });
        counter.set_timeout(Duration::from_secs(2));
        let mut counts = Vec::new();
        let failed = counter.map_chunks().next(items, |replies| counts.extend(replies.iter().map(|reply| reply[0])));
        assert!(failed.as_ref().is_err_and(|error| !error.never_ran()));
        assert_says(failed, &[if pauses { "it had not started, and may still run" } else { "has been stopped" }]);
        assert_eq!(counts, Vec::from_iter(1..=50));
    }
    Ok(())
}

fn a_panic_in_a_batch_fails_every_ticket(rig: &Rig) -> Result<()> {
    let stream = rig.device.start::<Stream>()?;
    stream.pause()?;
    let tickets = [0, 1, 256, 2].map(|index| stream.request().check(index).submit());
    stream.resume()?;
    let [alone, batched @ ..] = tickets.map(|ticket| ticket?.wait());
    alone?;
    batched
        .into_iter()
        .for_each(|result| assert_says(result, &["`Stream::check` panicked in block 0, lane 1", "out of bounds"]));
    assert_says(stream.map().scramble(0..10), &["`Stream::check` panicked"]);
    Ok(())
}

fn tickets_are_awaited_under_two_executors(rig: &Rig) -> Result<()> {
    let stream = rig.device.start::<Stream>()?;
    let replies = block_on(futures::future::try_join_all((0..500).map(|_| stream.request().set_offset(0).reply())))?;
    assert_eq!(replies, [0; 500]);

    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build()?;
    let tasks = (0..200).map(|task| {
        let stream = stream.clone();
        runtime.spawn(async move {
            for x in task * 20..task * 20 + 20 {
                assert_eq!(stream.request().scramble(x).submit()?.await?, scrambled(x));
            }
            anyhow::Ok(())
        })
    });
    tasks.collect::<Vec<_>>().into_iter().try_for_each(|task| runtime.block_on(task)?)
}

fn an_awaited_ticket_ends_with_a_timeout_or_a_stop(rig: &Rig) -> Result<()> {
    let counter = rig.device.start::<Counter>()?;
    counter.pause()?;
    let patient = counter.clone();
    patient.set_timeout(Duration::MAX);
    let ticket = patient.request().next().submit()?;
    let waiting = std::thread::spawn(|| block_on(ticket));
    counter.set_timeout(Duration::from_millis(50));
    assert_says(block_on(counter.request().next().reply()), &["`Counter::next`", "50ms"]);
    counter.stop()?;
    assert_says(waiting.join().expect("it does not panic"), &["has been stopped"]);
    Ok(())
}

fn soak_streams_from_eight_threads_are_right_and_take_no_more_memory(rig: &Rig) -> Result<()> {
    const CHUNK: u64 = 125_000;
    let stream = rig.device.start::<Stream>()?;
    let chunks = rig.rounds(4, 1000);
    let barrier = std::sync::Barrier::new(8);
    let before = std::sync::OnceLock::new();
    let after = on_threads(8, |thread| {
        let client = stream.clone();
        for chunk in 0..chunks {
            let keys = (chunk * 8 + thread) * CHUNK..(chunk * 8 + thread + 1) * CHUNK;
            assert!(client.map().scramble(keys.clone())?.into_iter().eq(keys.map(scrambled)));
            if chunk == 1 && barrier.wait().is_leader() {
                before.get_or_init(|| rig.footprint());
            }
        }
        rig.footprint()
    })?;
    let before = before.into_inner().expect("there are two chunks or more")?;
    let [host, device] =
        [2, 3].map(|kind| after.iter().map(|after| after[kind] - before[kind]).max().unwrap_or_default());
    let outcome = format!(
        "{} requests were checked; host memory grew by {host} KiB and device memory by {device}",
        8 * chunks * CHUNK
    );
    // The threads' replies take up to 8 MB between them at any moment.
    ensure!(host < 16 << 10 && device < 4 << 10, outcome);
    rig.report(outcome);
    Ok(())
}

fn no_thread_of_seventy_is_starved(rig: &Rig) -> Result<()> {
    let counter = rig.device.start::<Counter>()?;
    let unfinished = AtomicU64::new(70);
    // Every thread goes on calling until the slowest has had its share.
    let calls = on_threads(70, |thread| {
        let client = counter.clone();
        let mut last = 0;
        let mut calls = 0;
        client.set_wait(if thread % 8 == 0 { Wait::Spin } else { Wait::SpinThenSleep });
        while unfinished.load(Relaxed) > 0 {
            let [count, ..] = client.next()?;
            assert!(count > std::mem::replace(&mut last, count));
            calls += 1;
            unfinished.fetch_sub(u64::from(calls == 100), Relaxed);
        }
        Ok(calls)
    })?;
    assert_eq!(counter.next()?[0], calls.iter().sum::<u64>() + 1);
    Ok(())
}

fn handles_are_made_used_and_dropped_on_three_threads(rig: &Rig) -> Result<()> {
    fn elsewhere<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        std::thread::spawn(work).join().expect("it does not panic")
    }
    let simulated = rig.device.is_simulator();
    let (device, echo, from, mut to, ticket) = elsewhere(move || {
        let device = if simulated { Device::simulator() } else { Device::cuda_private(0) }?;
        let echo = device.start::<Echo>()?;
        echo.set_wait(Wait::Spin);
        let from = device.upload(&[1, 2])?;
        let to = device.mapped(2)?;
        let ticket = echo.request().line([3; 8]).submit()?;
        Ok((device, echo, from, to, ticket))
    })?;
    let all = elsewhere(move || {
        assert_eq!((ticket.wait()?, echo.reverse(&from, &mut to)?), ([3; 8], 3));
        assert_eq!((from.to_vec()?, to.to_vec()?), (vec![1, 2], vec![2, 1]));
        Ok((echo.request().nothing().submit()?, device, echo, from, to))
    })?;
    elsewhere(move || {
        drop(all);
        Ok(())
    })
}

fn a_lane_request_does_not_wait_for_an_earlier_flow(rig: &Rig) -> Result<()> {
    let depot = rig.device.start::<Depot>()?;
    let flow = depot.request().await_free(1).submit()?;
    let shift = |steps| depot.request().shift(steps, Point { x: 0.0, y: 0.0 }, 0.0).submit();
    // The first goes alone, and the others gather behind it.
    let tickets = (0..5).map(shift).collect::<dwell::Result<Vec<_>>>()?;
    let xs = tickets.into_iter().map(|ticket| ticket.wait().map(|point| point.x)).collect::<dwell::Result<Vec<_>>>()?;
    assert_eq!(xs, [0.0, 1.0, 2.0, 3.0, 4.0]);
    assert!(!flow.is_ready());
    depot.set_tariff(0.0)?;
    assert_eq!(flow.wait()?, 1);
    Ok(())
}
