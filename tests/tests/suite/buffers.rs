//! Buffers as arguments.

use std::time::Duration;

use anyhow::Result;
use dwell::{Device, Error};
use dwell_gpu::checksummed;
use dwell_tests::services::{echo::Echo, store::Store, unruly::Unruly};

use crate::rig::{Rig, Test, assert_says, eventually};

pub const TESTS: &[Test] = crate::tests![
    a_part_of_a_buffer_can_be_written,
    a_handler_sees_the_latest_upload_and_the_host_sees_its_writes,
    a_large_read_of_an_odd_length_puts_every_element_in_its_place,
    soak_uploads_of_64_mb_are_seen_by_the_very_next_call,
    mapped_buffers_are_used_in_place_and_come_back_zeroed,
    requests_share_a_buffer_to_read_and_write_their_own_parts,
    a_service_keeps_a_buffer_until_it_gives_it_back,
    a_checksummed_packet_crosses_both_ways_and_a_damaged_one_is_refused,
    misused_buffers_are_refused_with_the_cause,
    a_request_that_timed_out_keeps_its_buffer_and_its_reply_reaches_nobody,
];

fn a_handler_sees_the_latest_upload_and_the_host_sees_its_writes(rig: &Rig) -> Result<()> {
    let echo = rig.device.start::<Echo>()?;
    for len in [0, 1, 777, 100_000] {
        let mut from = rig.device.zeroed(len)?;
        let mut to = rig.device.zeroed(len)?;
        assert_eq!(to.to_vec()?, vec![0; len]);
        for _ in 0..50 {
            let mut values: Vec<u32> = (0..len).map(|_| fastrand::u32(..1000)).collect();
            from.write(&values)?;
            assert_eq!(echo.reverse(&from, &mut to)?, values.iter().sum::<u32>());
            values.reverse();
            assert_eq!(to.to_vec()?, values);
        }
    }
    Ok(())
}

fn a_large_read_of_an_odd_length_puts_every_element_in_its_place(rig: &Rig) -> Result<()> {
    let values = Vec::from_iter(0..6_000_011u32);
    let mut read = vec![0; values.len() - 10];
    rig.device.upload(&values)?.read_at(3, &mut read)?;
    assert!(read == values[3..][..read.len()]);
    Ok(())
}

fn soak_uploads_of_64_mb_are_seen_by_the_very_next_call(rig: &Rig) -> Result<()> {
    let store = rig.device.start::<Store>()?;
    let rounds = rig.rounds(2, 1000);
    let mut rng = fastrand::Rng::with_seed(9);
    // Each upload is a different window onto these, so every word changes.
    let words: Vec<u64> = (0..8_000_000 + rounds).map(|_| rng.u64(..)).collect();
    let mut buffer = rig.device.zeroed(8_000_000)?;
    let mut sum = total(&words[..8_000_000]);
    for window in words.windows(8_000_001) {
        sum = sum.wrapping_sub(window[0]).wrapping_add(window[8_000_000]);
        buffer.write(&window[1..])?;
        assert_eq!(store.sum(&buffer)?, sum);
    }
    rig.report(format_args!("{rounds} uploads of 64 MB each gave the right checksum"));
    Ok(())
}

fn total(words: &[u64]) -> u64 {
    words.iter().copied().fold(0, u64::wrapping_add)
}

fn mapped_buffers_are_used_in_place_and_come_back_zeroed(rig: &Rig) -> Result<()> {
    let echo = rig.device.start::<Echo>()?;
    for len in [0, 5, 3000, 600_000] {
        let addresses = [(); 2].map(|()| {
            let mut from = rig.device.mapped::<u32>(len)?;
            let mut to = rig.device.mapped::<u32>(len)?;
            assert!(from.as_slice()?.iter().chain(to.as_slice()?).all(|&word| word == 0));
            for round in 1..=(200_000 / (len as u32 + 100)).max(2) {
                from.as_mut_slice()?.iter_mut().zip(round..).for_each(|(word, value)| *word = value);
                echo.reverse(&from, &mut to)?;
                assert!(to.as_slice()?.iter().eq(from.as_slice()?.iter().rev()));
            }
            anyhow::Ok(from.address() ^ to.address())
        });
        let [first, second] = addresses;
        assert_eq!(first?, second?, "the pool reuses blocks");
    }
    Ok(())
}

fn requests_share_a_buffer_to_read_and_write_their_own_parts(rig: &Rig) -> Result<()> {
    let echo = rig.device.start::<Echo>()?;
    let mut from = rig.device.upload(&[1, 2, 3])?;
    for mut head in [rig.device.zeroed(7)?, rig.device.mapped(7)?] {
        let mut tail = head.split_off(3)?;
        echo.pause()?;
        let tickets =
            [echo.request().reverse(&from, &mut head).submit()?, echo.request().reverse(&from, &mut tail).submit()?];
        assert_eq!(from.to_vec()?, [1, 2, 3]);
        assert!(matches!(
            (from.write(&[0; 3]), head.to_vec()),
            (Err(Error::BufferBusy { .. }), Err(Error::BufferBusy { .. }))
        ));
        // The request still has it, and the other part shares its memory.
        drop(head);
        echo.resume()?;
        assert_eq!(tickets.map(|ticket| ticket.wait().ok()), [Some(6); 2]);
        assert_eq!(tail.to_vec()?, [3, 2, 1, 0]);
    }
    Ok(())
}

fn a_service_keeps_a_buffer_until_it_gives_it_back(rig: &Rig) -> Result<()> {
    let store = rig.device.start::<Store>()?;
    assert!(store.exchange(rig.device.upload(&[1, 2, 3])?)?.is_empty());
    for _ in 0..3 {
        store.double_kept()?;
        store.pause().and_then(|()| store.resume())?;
    }
    let mut mapped = rig.device.mapped(2)?;
    mapped.write(&[5, 7])?;
    assert_eq!(store.exchange(mapped)?.to_vec()?, [8, 16, 24]);
    store.double_kept()?;
    assert_eq!(store.request().exchange(rig.device.zeroed(1)?).submit()?.wait()?.as_slice()?, [10, 14]);
    Ok(())
}

fn a_checksummed_packet_crosses_both_ways_and_a_damaged_one_is_refused(rig: &Rig) -> Result<()> {
    let store = rig.device.start::<Store>()?;
    let payload = Vec::from_iter(0..5000);
    let mut packet = rig.device.mapped(5003)?;
    let mut answer = rig.device.mapped(5003)?;
    checksummed::seal(packet.as_mut_slice()?, 41, &payload);
    assert_eq!(store.increment(41, &packet, &mut answer)?, 1);
    assert_eq!(checksummed::open(answer.as_slice()?, 42), Some(&Vec::from_iter(1..5001)[..]));
    assert_eq!(store.increment(40, &packet, &mut answer)?, 0);
    for (place, bit) in [(0, 0), (1, 3), (1, 62), (2, 63), (3, 0), (5002, 17)] {
        packet.as_mut_slice()?[place] ^= 1 << bit;
        assert_eq!(store.increment(41, &packet, &mut answer)?, 0, "word {place}");
        packet.as_mut_slice()?[place] ^= 1 << bit;
    }
    Ok(())
}

fn misused_buffers_are_refused_with_the_cause(rig: &Rig) -> Result<()> {
    let echo = rig.device.start::<Echo>()?;
    let mut own = rig.device.upload(&[1, 2, 3])?;
    assert_says(echo.reverse(&Device::simulator()?.upload(&[4, 5, 6])?, &mut own), &["another device"]);
    assert_says(own.as_slice(), &["device memory", "`Device::mapped`"]);
    assert_says(own.split_off(4), &["3 elements", "4"]);
    assert_says(own.write(&[0; 4]), &["3 elements", "4"]);
    assert_says(rig.device.zeroed::<u8>(1 << 50), &["cannot allocate 1125899906842624 bytes"]);
    assert_says(rig.device.zeroed::<u64>(usize::MAX), &["cannot allocate"]);
    assert_eq!(own.to_vec()?, [1, 2, 3]);
    Ok(())
}

fn a_request_that_timed_out_keeps_its_buffer_and_its_reply_reaches_nobody(rig: &Rig) -> Result<()> {
    let unruly = rig.device.start::<Unruly>()?;
    let mut out = rig.device.zeroed(4)?;
    // While it is paused, the request cannot finish however slow this thread is.
    unruly.pause()?;
    unruly.set_timeout(Duration::from_millis(20));
    assert_says(unruly.dawdle(5, &mut out), &["`Unruly::dawdle`", "the service is paused", "20ms"]);
    assert!(matches!(out.to_vec(), Err(Error::BufferBusy { .. })));
    assert_says(unruly.get(1), &["`Unruly::get`", "20ms"]);

    unruly.resume()?;
    eventually("the buffer is back", || out.to_vec().is_ok())?;
    assert_eq!(out.to_vec()?, [5; 4]);
    unruly.set_timeout(Duration::from_secs(10));
    assert_eq!(unruly.get(77)?, 77);
    Ok(())
}

fn a_part_of_a_buffer_can_be_written(rig: &Rig) -> Result<()> {
    for mut buffer in [rig.device.zeroed::<u16>(5)?, rig.device.mapped(5)?] {
        buffer.write_at(2, &[7, 8]).and(buffer.write_at(5, &[]))?;
        assert_says(buffer.write_at(4, &[1, 2]), &["has 5 elements", "needs 6"]);
        assert_eq!(buffer.to_vec()?, [0, 0, 7, 8, 0]);
        let cells = buffer.into_cells()?;
        cells.write(&[1, 2, 3, 4, 5])?;
        let mut part = [0; 2];
        cells.read_at(3, &mut part)?;
        assert_says(cells.read_at(4, &mut part), &["needs 6"]);
        assert_eq!((cells.to_vec()?, part), (vec![1, 2, 3, 4, 5], [4, 5]));
    }
    Ok(())
}
