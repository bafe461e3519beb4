//! Requests and replies arrive whole, once, and at the right client.

use std::alloc::{GlobalAlloc, Layout, System};
use std::array::from_fn;
use std::cell::Cell;
use std::collections::VecDeque;

use anyhow::Result;
use dwell::{Client, Device, Ticket};
use dwell_tests::services::echo::{Echo, weight};

use crate::rig::{Rig, Test, assert_says, leased, on_threads};

pub const TESTS: &[Test] = crate::tests![
    hello_keeps_its_table_between_calls,
    soak_calls_of_mixed_sizes_are_never_lost_or_torn,
    soak_billion_requests_from_eight_threads_each_run_once,
    no_client_is_starved_by_others_that_fill_their_rings,
    every_slice_length_arrives_and_a_longer_one_is_refused,
    concurrent_clients_get_their_own_replies,
    clones_have_their_own_rings_up_to_64_and_then_share,
    a_call_neither_allocates_nor_calls_the_driver,
];

pub const SIMULATOR_TESTS: &[Test] = crate::tests![a_bus_that_delays_and_reorders_never_tears_a_packet];

fn hello_keeps_its_table_between_calls(rig: &Rig) -> Result<()> {
    let scores = rig.device.start::<hello::Scores>()?;
    let sum = (0..1024).sum::<u32>() as f32;
    assert_eq!([scores.scale(2.0)?, scores.scale(0.25)?], [sum * 2.0, sum / 2.0]);
    Ok(())
}

fn digest(bytes: &[u8]) -> u64 {
    bytes.iter().enumerate().fold(0, |sum, (i, &byte)| weight(i, byte).wrapping_add(sum))
}

/// Makes calls with random sizes and contents, and checks every reply.
fn mixed_calls(echo: &Client<Echo>, seed: u64, count: u64) -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut bytes = [0; 2048];
    for _ in 0..count {
        match rng.u8(..32) {
            0 => {
                let words = from_fn(|_| rng.u32(..));
                assert_eq!(echo.longest(&words)?, words);
            }
            1..4 => {
                let words = from_fn(|_| rng.u32(..));
                assert_eq!(echo.five_lines(&words)?, words);
            }
            4..12 => {
                let longest = 2 << rng.u8(..11);
                let bytes = &mut bytes[..rng.usize(..=longest)];
                rng.fill(bytes);
                assert_eq!(echo.digest(bytes)?, digest(bytes));
            }
            12..16 => {
                let a = rng.u8(..);
                let b = rng.u64(..);
                let c = rng.u16(..);
                let d = rng.f32();
                assert_eq!(echo.padded(a, b, c, &[0.0, 0.0, d])?, [a.into(), b, c.into(), d.to_bits().into()]);
            }
            16..20 => {
                let bytes = from_fn(|_| rng.u8(..));
                assert_eq!(echo.odd(bytes)?, bytes);
            }
            20..22 => echo.nothing()?,
            22..24 => assert!(echo.early()? < echo.calls()?),
            _ => {
                let words = from_fn(|_| rng.u32(..));
                assert_eq!(echo.line(words)?, words);
            }
        }
    }
    Ok(())
}

fn soak_calls_of_mixed_sizes_are_never_lost_or_torn(rig: &Rig) -> Result<()> {
    let echo = rig.device.start::<Echo>()?;
    let count = rig.rounds(20_000, 10_000_000);
    mixed_calls(&echo, 1, count)?;
    assert_eq!(echo.calls()?, count);
    rig.report(format_args!("{count} calls of mixed sizes were checked, over {} leases", echo.stats().leases));
    Ok(())
}

/// A request in flight, and the reply that it must get.
enum Expected {
    Line(Ticket<[u32; 8]>, [u32; 8]),
    FiveLines(Ticket<[u32; 40]>, Box<[u32; 40]>),
    Digest(Ticket<u64>, u64),
}

impl Expected {
    /// Sends a request with random contents, which is usually short and can have any length.
    fn submit(echo: &Client<Echo>, rng: &mut fastrand::Rng) -> Result<Self> {
        Ok(match rng.u8(..16) {
            0 => {
                let words = from_fn(|_| rng.u32(..));
                Self::FiveLines(echo.request().five_lines(&words).submit()?, words.into())
            }
            1..4 => {
                let longest = 2 << rng.u8(..11);
                let bytes = &mut [0; 2048][..rng.usize(..=longest)];
                rng.fill(bytes);
                Self::Digest(echo.request().digest(bytes).submit()?, digest(bytes))
            }
            _ => {
                let words = from_fn(|_| rng.u32(..));
                Self::Line(echo.request().line(words).submit()?, words)
            }
        })
    }

    fn check(self) -> Result<()> {
        match self {
            Self::Line(ticket, words) => assert_eq!(ticket.wait()?, words),
            Self::FiveLines(ticket, words) => assert_eq!(ticket.wait()?, *words),
            Self::Digest(ticket, digest) => assert_eq!(ticket.wait()?, digest),
        }
        Ok(())
    }
}

/// One service would take twenty minutes. So there are several, and every thread calls each.
fn soak_billion_requests_from_eight_threads_each_run_once(rig: &Rig) -> Result<()> {
    let services = match (rig.device.is_simulator(), rig.soak) {
        (true, _) => 2,
        (false, true) => 25,
        (false, false) => 5,
    };
    let each = if rig.soak { rig.rounds(200, 5_000_000) } else { rig.rounds(200, 500_000) };
    let echoes = (0..services).map(|_| rig.device.start::<Echo>()).collect::<dwell::Result<Vec<_>>>()?;
    on_threads(8, |seed| {
        let clients = echoes.clone();
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut in_flight = VecDeque::new();
        for echo in clients.iter().cycle().take(each as usize * services) {
            in_flight.push_back(Expected::submit(echo, &mut rng)?);
            if in_flight.len() > 3 * services {
                in_flight.pop_front().map_or(Ok(()), Expected::check)?;
            }
        }
        in_flight.into_iter().try_for_each(Expected::check)
    })?;
    echoes.iter().try_for_each(|echo| echo.calls().map(|calls| assert_eq!(calls, 8 * each)))?;
    let leases: u64 = echoes.iter().map(|echo| echo.stats().leases).sum();
    let total = 8 * each * services as u64;
    rig.report(format_args!("{total} requests to {services} services were checked, over {leases} leases"));
    Ok(())
}

fn no_client_is_starved_by_others_that_fill_their_rings(rig: &Rig) -> Result<()> {
    // There are more than have seats at once.
    const CLIENTS: usize = 11;
    const EACH: u64 = 100;
    let echo = rig.device.start::<Echo>()?;
    let clients = Vec::from_iter((0..CLIENTS).map(|_| echo.clone()));
    echo.pause()?;
    let submit = |client: &Client<Echo>| (0..EACH).map(|_| client.request().early().submit()).collect();
    let tickets = clients.iter().map(submit).collect::<dwell::Result<Vec<Vec<_>>>>()?;
    echo.resume()?;
    // Each reply is the number of requests that were served before it.
    for own in tickets {
        let places = own.into_iter().map(Ticket::wait).collect::<dwell::Result<Vec<_>>>()?;
        assert!(places.is_sorted() && places[0] < CLIENTS as u64 * EACH / 4, "{places:?}");
    }
    Ok(())
}

fn a_bus_that_delays_and_reorders_never_tears_a_packet(_: &Rig) -> Result<()> {
    // A call fills over three lines each way on average, and the tags wrap after 32,768 lines.
    const CALLS: u64 = 12_000;
    let echo = Device::strict_simulator(7)?.start_with::<Echo>(leased(500))?;
    on_threads(2, |seed| mixed_calls(&echo.clone(), seed, CALLS))?;
    assert_eq!(echo.calls()?, 2 * CALLS);
    Ok(())
}

fn every_slice_length_arrives_and_a_longer_one_is_refused(rig: &Rig) -> Result<()> {
    let echo = rig.device.start::<Echo>()?;
    let bytes: Vec<u8> = (0..2049).map(|_| fastrand::u8(..)).collect();
    assert_says(echo.digest(&bytes), &["`digest`", "2049", "2048", "buffer"]);
    for len in 0..=2048 {
        assert_eq!(echo.digest(&bytes[..len])?, digest(&bytes[..len]), "{len}");
    }
    Ok(())
}

fn concurrent_clients_get_their_own_replies(rig: &Rig) -> Result<()> {
    let echo = rig.device.start::<Echo>()?;
    let count = rig.rounds(1000, 400_000);
    // Half of the threads share one client.
    on_threads(8, |i| if i % 2 == 0 { mixed_calls(&echo.clone(), i, count) } else { mixed_calls(&echo, i, count) })?;
    assert_eq!(echo.calls()?, 8 * count);
    Ok(())
}

fn clones_have_their_own_rings_up_to_64_and_then_share(rig: &Rig) -> Result<()> {
    let echo = rig.device.start::<Echo>()?;
    let mut others = (0..63).map(|_| echo.try_clone()).collect::<dwell::Result<Vec<_>>>()?;
    assert_says(echo.try_clone(), &["`Echo`", "64 clients"]);
    others.iter().rev().zip(0..).try_for_each(|(client, seed)| mixed_calls(client, seed, 10))?;
    others.swap_remove(20);
    mixed_calls(&echo.try_clone()?, 99, 10)?;
    let sharing = [echo.clone(), echo.clone(), echo.clone()];
    on_threads(3, |i| mixed_calls(&sharing[i as usize], i, 10))?;
    assert_eq!(echo.calls()?, 670);
    Ok(())
}

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: `System` has the same contract as this function.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `alloc` got the pointer from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn a_call_neither_allocates_nor_calls_the_driver(rig: &Rig) -> Result<()> {
    let counts = || (ALLOCATIONS.get(), dwell::__private::driver_calls_on_this_thread());
    let at_first = counts();
    let echo = rig.device.start::<Echo>()?;
    let from = rig.device.upload(&[1, 2])?;
    let mut to = rig.device.zeroed(2)?;
    // This is one of the few driver calls that a caller's own thread makes.
    // SAFETY: the default stream always exists.
    unsafe { rig.device.await_stream(0) }?;
    let before = counts();
    assert!(before.0 > at_first.0 && (before.1 > at_first.1 || rig.device.is_simulator()), "the counters count");
    mixed_calls(&echo, 3, 2000)?;
    echo.reverse(&from, &mut to)?;
    assert_eq!(counts(), before);
    Ok(())
}
