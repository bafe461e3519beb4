//! Timeouts, expiry and cancellation.

use std::time::Duration;

use anyhow::Result;
use dwell::{Error, Module, Options, Overflow};
use dwell_tests::services::counter::Counter;
use dwell_tests::services::store::Store;
use dwell_tests::services::stream::Stream;
use dwell_tests::services::tally::Tally;
use dwell_tests::services::team::Team;
use dwell_tests::services::unruly::Unruly;

use crate::rig::{Rig, Test, assert_says, eventually, exclusive, leased};

pub const TESTS: &[Test] = crate::tests![
    a_timeout_names_the_handler_that_is_in_the_way,
    a_timeout_names_a_wait_for_the_receiver_of_events,
    a_flow_that_times_out_names_its_child_and_is_cancelled,
    a_request_that_found_no_room_never_ran,
    a_request_expires_behind_a_slow_handler_and_never_runs,
    a_request_that_nobody_waits_for_expires_too,
    soak_expiry_that_races_the_start_tells_the_truth,
    cancelling_ends_a_flow_and_its_children_and_spares_the_others,
    a_stop_tells_which_requests_never_ran,
];

const SHORT: Duration = Duration::from_millis(150);

fn a_timeout_names_the_handler_that_is_in_the_way(rig: &Rig) -> Result<()> {
    for options in [Options::new(), exclusive()] {
        let unruly = rig.device.start_with::<Unruly>(options)?;
        let mut out = rig.device.zeroed(1)?;
        unruly.set_timeout(SHORT);
        let error = unruly.dawdle(1000, &mut out).expect_err("it is slow");
        assert!(!error.never_ran());
        assert_says(Err::<(), _>(error), &["within 150ms: it had started; the service has been in `dawdle` for"]);
        assert_says(unruly.clone().get(0), &["`Unruly::get`", "had not started, and may still run", "in `dawdle`"]);
        assert_says(unruly.pause(), &["pausing service `Unruly`", "in `dawdle`"]);
        eventually("the handler has ended", || out.to_vec().is_ok())?;
    }
    Ok(())
}

fn a_timeout_names_a_wait_for_the_receiver_of_events(rig: &Rig) -> Result<()> {
    let stream = rig.device.start::<Stream>()?;
    let _receiver = stream.events(Overflow::Wait)?;
    stream.set_timeout(4 * SHORT);
    assert_says(stream.emit(100_000), &["in `emit`", "waiting for the receiver of its events"]);
    Ok(())
}

fn a_flow_that_times_out_names_its_child_and_is_cancelled(rig: &Rig) -> Result<()> {
    for options in [Options::new(), exclusive()] {
        let cells = rig.cells(10)?;
        let team = rig.device.start_with::<Team>(options.workers(2))?;
        team.set_timeout(2 * SHORT);
        assert_says(
            team.toil(&cells, 16_000_000, 1),
            &["`Team::toil`", "being cancelled", "waiting for child `write`"],
        );
        team.set_timeout(Duration::from_secs(10));
        // This waits for every flow to end.
        team.upgrade(&Module::of::<Team>())?;
    }
    Ok(())
}

fn a_request_that_found_no_room_never_ran(rig: &Rig) -> Result<()> {
    let counter = rig.device.start::<Counter>()?;
    counter.pause()?;
    let sent = std::iter::repeat_with(|| counter.request().next().try_submit()).map_while(Result::ok).count() as u64;
    counter.set_timeout(Duration::from_millis(10));
    let error = counter.next().expect_err("the ring is full");
    assert!(error.never_ran());
    assert_says(Err::<(), _>(error), &["found no room", "the service is paused", "never ran"]);
    counter.set_timeout(Duration::from_secs(10));
    counter.resume()?;
    assert_eq!(counter.next()?[0], sent + 1);
    Ok(())
}

fn a_request_expires_behind_a_slow_handler_and_never_runs(rig: &Rig) -> Result<()> {
    let unruly = rig.device.start::<Unruly>()?;
    let mut out = rig.device.zeroed(1)?;
    let slow = unruly.request().dawdle(1000, &mut out).expire_after(Duration::MAX).submit()?;
    // Either would end the service if it ran.
    let doomed = || unruly.request().get(500).expire_after(Duration::from_millis(20));
    for error in [doomed().submit().and_then(dwell::Ticket::wait), futures::executor::block_on(doomed().reply())]
        .map(Result::unwrap_err)
    {
        assert!(matches!(error, Error::Expired { method: "get", .. }) && error.never_ran(), "{error}");
    }
    assert!(!slow.is_ready(), "the errors should not have waited for the handler");
    assert_eq!(
        (slow.wait()?, unruly.request().get(7).expire_after(Duration::from_secs(60)).submit()?.wait()?),
        (1000, 7)
    );
    assert_says(unruly.request().get(500).expire_after(Duration::ZERO).submit(), &["expired before it could start"]);
    Ok(())
}

fn a_request_that_nobody_waits_for_expires_too(rig: &Rig) -> Result<()> {
    let stream = rig.device.start::<Stream>()?;
    let store = rig.device.start::<Store>()?;
    stream.pause().and(store.pause())?;
    let soon = 2 * SHORT;
    let before = stream.request().scramble(1).submit()?;
    let [lane, block] =
        [stream.request().scramble(2), stream.request().set_offset(9)].map(|r| r.expire_after(soon).submit());
    let exchange = store.request().exchange(rig.device.zeroed(4)?).expire_after(soon).submit()?;
    std::thread::sleep(2 * soon);
    stream.resume().and(store.resume())?;
    eventually("all have been answered", || stream.stats().queued + store.stats().queued == 0)?;
    assert_eq!((stream.set_offset(0)?, before.wait()?), (0, stream.scramble(1)?));
    [lane?, block?].into_iter().for_each(|ticket| assert_says(ticket.wait(), &["expired"]));
    assert_says(exchange.wait(), &["expired"]);
    Ok(())
}

fn soak_expiry_that_races_the_start_tells_the_truth(rig: &Rig) -> Result<()> {
    let requests = rig.rounds(2000, 200_000) as usize;
    let tally = rig.device.start_with::<Tally>(leased(200))?;
    let marks = rig.cells(requests)?;
    let mut ran = Vec::new();
    let mut limit = 50.0;
    for request in 0..requests as u32 {
        let expiring = tally.request().mark(&marks, request, 0).expire_after(Duration::from_secs_f64(limit / 1e6));
        match expiring.submit().and_then(dwell::Ticket::wait) {
            Err(error) if !error.never_ran() => return Err(error.into()),
            outcome => ran.push(u32::from(outcome.is_ok())),
        }
        // This keeps the limit where half of them make it.
        limit *= if ran[request as usize] == 1 { 0.9 } else { 1.1 };
    }
    tally.stop()?;
    let served = ran.iter().sum::<u32>() as usize;
    assert!(marks.to_vec()? == ran && (requests / 4..requests * 3 / 4).contains(&served), "{served} were served");
    rig.report(format_args!("of {requests} requests, {served} ran and the others expired and left no mark"));
    Ok(())
}

fn cancelling_ends_a_flow_and_its_children_and_spares_the_others(rig: &Rig) -> Result<()> {
    let [spared, endless, slow, chained] = [(); 4].map(|()| rig.cells(10));
    let team = rig.device.start_with::<Team>(leased(500))?;
    let spared = team.request().toil(&spared?, 2, u32::MAX).submit()?;
    // More rounds than the service has records.
    let endless = endless?;
    let slow = slow?;
    let chained = chained?;
    for _ in 0..15 {
        let flows = [team.request().toil(&endless, 2, u32::MAX), team.request().toil(&slow, 16_000_000, 1)];
        let flows = flows.map(dwell::Request::submit);
        let chain = team.request().chain(&chained, u32::MAX).submit()?;
        std::thread::sleep(Duration::from_micros(fastrand::u64(..3000)));
        chain.cancel();
        for flow in flows {
            let flow = flow?;
            flow.cancel();
            assert!(matches!(flow.wait(), Err(Error::Cancelled { method: "toil", .. })));
        }
        assert_says(chain.wait(), &["`Team::chain` was cancelled"]);
    }
    let at_reply = chained.to_vec()?;
    let late = team.request().toil(&endless, 2, 1).submit()?;
    eventually("it has replied", || late.is_ready())?;
    late.cancel();
    team.set_mood(1)?;
    assert!(late.wait()? == 1 && spared.wait()? > 0 && chained.to_vec()? == at_reply);
    Ok(())
}

fn a_stop_tells_which_requests_never_ran(rig: &Rig) -> Result<()> {
    let cells = rig.cells(10)?;
    let team = rig.device.start::<Team>()?;
    let started = team.request().toil(&cells, 2, u32::MAX).submit()?;
    team.set_mood(0)?;
    team.pause()?;
    let unstarted = team.request().toil(&cells, 2, 1).submit()?;
    team.stop()?;
    eventually("it has left", || !team.stats().resident)?;
    let errors = [started.wait(), unstarted.wait(), team.set_mood(0)].map(Result::unwrap_err);
    assert_eq!(errors.each_ref().map(Error::never_ran), [false, true, true], "{errors:?}");
    Ok(())
}
