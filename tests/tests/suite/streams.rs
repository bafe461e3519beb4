//! Streams of values from a flow to its caller.

use std::time::Duration;

use anyhow::Result;
use dwell::{Error, Options};
use dwell_tests::services::crew::{Crew, mix};
use dwell_tests::services::described::{Depot, Point, Refusal};
use futures::executor::block_on;
use futures::{TryStreamExt, future};

use crate::rig::{Rig, Test, assert_says, eventually, leased};

pub const TESTS: &[Test] = crate::tests![
    a_stream_gives_every_value_in_order_and_then_the_reply,
    a_flow_waits_for_a_slow_reader_and_holds_up_nothing,
    a_flow_whose_reader_keeps_up_lets_requests_in,
    dropping_a_stream_cancels_its_flow,
    a_cancelled_stream_has_ended,
    more_async_streams_than_flows_share_one_thread,
    a_stream_ends_with_the_error_that_ended_it,
];

fn a_stream_gives_every_value_in_order_and_then_the_reply(rig: &Rig) -> Result<()> {
    let crew = rig.device.start_with::<Crew>(leased(200))?;
    for count in [0, 1, 64, 65, rig.rounds(1000, 4_000_000) as u32] {
        let mut seen = 0;
        for item in crew.flood(count, 0)? {
            assert_eq!(item?, std::array::from_fn(|k| mix(seen, k as u32)));
            seen += 1;
        }
        assert_eq!(seen, count);
    }
    let sent = rig.device.mapped(1)?.into_cells()?;
    let mut items = crew.report(&sent, 9)?;
    for i in 0..4 {
        assert_eq!(items.next().transpose()?, Some([i, 0, 0, 0, crew.stats().workers as u8, 0xfe, 0xff]));
        assert!(sent.to_vec()?[0] > i.into(), "an item comes after the writes before it");
    }
    assert_eq!(items.finish()?, 9);
    Ok(())
}

fn a_flow_waits_for_a_slow_reader_and_holds_up_nothing(rig: &Rig) -> Result<()> {
    let crew = rig.device.start_with::<Crew>(Options::new().workers(1))?;
    let sent = rig.device.mapped(1)?.into_cells()?;
    let mut items = crew.report(&sent, 70)?;
    // The flow counts an item just before it sends that.
    for (taken, counted) in [(0, 65), (2, 67)] {
        items.by_ref().take(taken).try_for_each(|item| item.map(drop))?;
        eventually("the ring is full", || sent.to_vec().is_ok_and(|sent| sent == [counted]))?;
        crew.pause().and(crew.resume())?;
        assert_eq!(crew.survey(0)?.members, 1);
        assert_eq!(sent.to_vec()?, [counted]);
    }
    assert!(items.map(|item| item.map(|item| item[0]).ok()).eq((2..70).map(Some)));
    Ok(())
}

fn a_flow_whose_reader_keeps_up_lets_requests_in(rig: &Rig) -> Result<()> {
    let crew = rig.device.start_with::<Crew>(Options::new().workers(1))?;
    let mut items = crew.flood(u32::MAX, 0)?;
    for _ in 0..20 {
        let survey = crew.request().survey(0).submit()?;
        while !survey.is_ready() {
            items.next().transpose()?;
        }
        assert_eq!(survey.wait()?.members, 1);
    }
    Ok(items.cancel()?)
}

fn dropping_a_stream_cancels_its_flow(rig: &Rig) -> Result<()> {
    // It has places for two flows.
    let depot = rig.device.start::<Depot>()?;
    for taken in [0, 1, 200, 0, 63] {
        assert_eq!(depot.tour(2.0, u32::MAX)?.take(taken).count(), taken);
    }
    assert_eq!(depot.tour(2.0, 100)?.finish()?, Ok(100));
    assert_eq!(depot.tour(2.0, 0)?.finish()?, Err(Refusal::None));
    Ok(())
}

fn a_cancelled_stream_has_ended(rig: &Rig) -> Result<()> {
    let crew = rig.device.start_with::<Crew>(Options::new().workers(1))?;
    drop(crew.load(rig.device.upload(&[0])?)?);
    for round in 1..=rig.rounds(6, 200) as u16 {
        let mut items = crew.flood(u32::MAX, 0)?;
        items.by_ref().take(usize::from(round % 3)).try_for_each(|item| item.map(drop))?;
        if round % 2 == 0 {
            items.cancel()?
        } else {
            block_on(items.into_async().cancel())?
        }
        assert_eq!(crew.load(rig.device.upload(&[round])?)?.to_vec()?, [round - 1], "the table is no longer in use");
    }
    Ok(())
}

fn more_async_streams_than_flows_share_one_thread(rig: &Rig) -> Result<()> {
    let depot = rig.device.start::<Depot>()?;
    let read = async |slope: u32| depot.tour(slope as f32, 150)?.into_async().try_collect::<Vec<_>>().await;
    for (slope, points) in block_on(future::try_join_all((0..5).map(read)))?.into_iter().enumerate() {
        assert!(points.into_iter().eq((0..150).map(|i| Point { x: i as f32, y: (slope * i) as f32 })));
    }
    assert_eq!(block_on(depot.tour(1.0, 300)?.into_async().finish())?, Ok(300));
    Ok(())
}

fn a_stream_ends_with_the_error_that_ended_it(rig: &Rig) -> Result<()> {
    let crew = rig.device.start::<Crew>()?;
    crew.pause()?;
    crew.set_timeout(Duration::from_millis(30));
    assert!(matches!(Vec::from_iter(crew.flood(1, 0)?)[..], [Err(Error::Timeout { .. })]));
    let mut items = crew.flood(1, 0)?.into_async();
    assert!(matches!(block_on(items.next()), Some(Err(Error::Timeout { .. }))) && block_on(items.next()).is_none());

    crew.set_timeout(Duration::from_secs(20));
    crew.resume()?;
    let mut items = crew.flood(100, 1)?;
    assert_eq!(items.by_ref().take_while(Result::is_ok).count(), 100);
    assert_says(items.finish(), &["`Crew::flood`", "the flood has run dry"]);
    Ok(())
}
