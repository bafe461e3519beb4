//! loom runs the shipped steps of the protocol through every interleaving and every stale read.
//!
//! Each model runs once as shipped, and once more for each fence or acquiring load that it names, with
//! that one made relaxed. Those runs must fail, so the model tests what it claims to. The device's poller has a
//! model of its own, in `gpu/src/kernel/poller_model.rs`.

use std::panic;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};

use bytemuck::Zeroable;
use dwell_shared::packet::{LINE_WORDS, PacketWord};
use dwell_shared::ring::{PacketReader, PacketWriter, RingMemory};
use dwell_shared::steps::{self, Atom};
use dwell_shared::tagged::TaggedWord;
use dwell_shared::task_queue::{self, DeviceAtom, Observation, QueuePosition, Task};
use dwell_shared::team::{self, Gate};
use loom::sync::atomic::{AtomicU64, fence};
use loom::{sync::Arc, thread};

/// A thread's name, and an ordering that it uses.
type Site = (&'static str, Ordering);

std::thread_local!(static WEAKENED: std::cell::Cell<Option<Site>> = const { std::cell::Cell::new(None) });
loom::thread_local!(static ROLE: std::cell::Cell<&'static str> = std::cell::Cell::new(""));

fn as_weakened(order: Ordering) -> Ordering {
    if WEAKENED.get() == Some((ROLE.with(std::cell::Cell::get), order)) { Relaxed } else { order }
}

#[derive(Clone, Copy)]
struct At<'a>(&'a [AtomicU64]);

impl Atom for At<'_> {
    fn load(self, order: Ordering) -> u64 {
        self.0[0].load(as_weakened(order))
    }

    fn store(self, value: u64) {
        self.0[0].store(value, Relaxed);
    }

    fn fence(order: Ordering) {
        if as_weakened(order) != Relaxed {
            fence(order);
        }
    }
}

impl DeviceAtom for At<'_> {
    fn store_pair(self, values: [u64; 2]) {
        self.0.iter().zip(values).for_each(|(word, value)| word.store(value, Relaxed));
    }

    fn add(self, amount: u64) {
        self.0[0].fetch_add(amount, Relaxed);
    }
}

impl At<'_> {
    /// Changes the word in one atomic step, or in two where that is weakened.
    fn change(self, change: impl Fn(u64) -> u64) -> u64 {
        if as_weakened(ATOMIC) == ATOMIC {
            return self.0[0].fetch_update(Relaxed, Relaxed, |word| Some(change(word))).expect("it always changes");
        }
        let was = self.load(Relaxed);
        self.store(change(was));
        was
    }
}

/// In a site, it stands for a read-modify-write being one step. The protocol has no other use for this ordering.
const ATOMIC: Ordering = Ordering::AcqRel;

impl Gate for At<'_> {
    fn set(self, bits: u32) -> u32 {
        self.change(|word| word | u64::from(bits)) as u32
    }

    fn clear(self, bits: u32) {
        self.change(|word| word & !u64::from(bits));
    }
}

/// A ring of one line, and some other words. The line's first words are loom's. The rest, which are treated
/// alike, land at once, since each of loom's multiplies the runs.
#[derive(Default)]
struct Memory {
    head: [AtomicU64; 3],
    rest: [std::sync::atomic::AtomicU64; LINE_WORDS],
    others: [AtomicU64; 5],
}

impl Memory {
    fn words<const N: usize>(&self) -> [At<'_>; N] {
        std::array::from_fn(|i| At(&self.others[i..]))
    }
}

impl RingMemory for Memory {
    fn load(&self, slot: usize) -> PacketWord {
        PacketWord(self.head.get(slot).map_or_else(|| self.rest[slot].load(Relaxed), |word| word.load(Relaxed)))
    }

    fn store(&self, slot: usize, word: PacketWord) {
        self.head.get(slot).map_or_else(|| self.rest[slot].store(word.0, Relaxed), |at| at.store(word.0, Relaxed));
    }

    fn fence(&self, order: Ordering) {
        At::fence(order);
    }
}

type Role = (&'static str, fn(&Memory) -> u64);

/// Runs each role on a thread, and checks their results with `holds`.
fn check<const N: usize>(roles: [Role; N], holds: fn([u64; N]) -> bool, sites: &[Site]) {
    let explore = move |weakened| {
        WEAKENED.set(weakened);
        loom::model(move || {
            let memory = Arc::new(Memory::default());
            let threads = roles.map(|(role, run)| {
                let memory = memory.clone();
                thread::spawn(move || {
                    ROLE.with(|own| own.set(role));
                    run(&memory)
                })
            });
            let results = threads.map(|thread| thread.join().expect("a role does not panic"));
            drop(memory);
            assert!(holds(results), "the model is broken by {results:?}");
        });
    };
    explore(None);
    for &site in sites {
        let failure = panic::catch_unwind(|| explore(Some(site))).expect_err(&format!("it passed without {site:?}"));
        assert!(failure.downcast_ref::<String>().is_some_and(|message| message.contains("the model is broken")));
    }
}

const NOTHING: u64 = u64::MAX;
const PAYLOAD: [u8; 8] = [1, 2, 3, 4, 5, 6, 7, 8];

fn send(ring: &Memory) -> u64 {
    PacketWriter::default().send(ring, 3, 9, 0, &PAYLOAD).into()
}

/// 1 for the whole packet, and 0 for a torn one.
fn receive(ring: &Memory) -> Option<u64> {
    let mut payload = [0; 8];
    let header = PacketReader::default().try_receive(ring, &mut payload)?;
    Some(((header.method, header.id, payload) == (3, 9, PAYLOAD)).into())
}

#[test]
fn ring_the_host_reads_a_reply_whole_and_after_its_buffer() {
    let sender: Role = ("sender", |memory| {
        let [buffer] = memory.words();
        buffer.store(1);
        send(memory)
    });
    let receiver: Role = ("receiver", |memory| {
        let [buffer] = memory.words();
        receive(memory).map_or(NOTHING, |whole| whole & buffer.load(Relaxed))
    });
    check([sender, receiver], |[_, seen]| seen != 0, &[("sender", Release), ("receiver", Acquire)]);
}

#[test]
fn stop_a_caller_that_hears_of_the_end_has_its_reply_and_knows_what_was_taken() {
    let service: Role = ("service", |memory| {
        let [taken, ended] = memory.words();
        send(memory);
        taken.store(1);
        steps::end(ended);
        0
    });
    let caller: Role = ("caller", |memory| {
        let [taken, ended] = memory.words();
        if steps::has_ended(ended) { taken.load(Relaxed) & receive(memory).unwrap_or(0) } else { NOTHING }
    });
    check([service, caller], |[_, seen]| seen != 0, &[("service", Release), ("caller", Acquire)]);
}

#[test]
fn hand_off_a_request_is_never_stranded_by_a_parking() {
    let keeper: Role = ("keeper", |memory| {
        let [parked, idle, busy] = memory.words();
        steps::try_park(parked, [idle, busy]).into()
    });
    let client: Role = ("client", |memory| {
        let [parked, _, busy] = memory.words();
        busy.store(1);
        steps::must_wake(parked).into()
    });
    check([keeper, client], |[parks, wakes]| parks == 0 || wakes == 1, &[("keeper", SeqCst), ("client", SeqCst)]);
}

#[test]
fn expiry_a_request_that_is_said_to_have_expired_never_runs() {
    let device: Role = ("device", |memory| {
        let [taken, clock] = memory.words();
        (steps::claim(taken, 1, clock) < 5).into()
    });
    let host: Role = ("host", |memory| {
        let [taken, clock] = memory.words();
        (steps::advance_clock(clock, 5, taken) == 0).into()
    });
    check([device, host], |[runs, expired]| runs + expired < 2, &[("device", SeqCst), ("host", SeqCst)]);
}

/// The words of a task with no arguments.
const WORDS: usize = Task::words(0);

fn publish(memory: &Memory, first: u32) {
    let entry: [At<'_>; WORDS] = memory.words();
    QueuePosition(0).publish(
        |word| entry[word],
        &Task { name: 7, blocks: 2, first, ..Task::zeroed() },
        WORDS,
        first != 0,
    );
}

/// A worker's lanes each read one word, in no order, which the reverse of the writer's stands for.
fn observe(memory: &Memory, lapped: bool) -> (Observation, [u32; WORDS]) {
    let entry: [At<'_>; WORDS] = memory.words();
    let mut words = [TaggedWord(0); WORDS];
    (0..WORDS).rev().for_each(|i| words[i] = task_queue::read_word(entry[i]));
    let whole = (1..WORDS).all(|i| QueuePosition(0).is_task(i, words[i]));
    (QueuePosition(0).observe(words[0], whole, lapped), words.map(TaggedWord::payload))
}

#[test]
fn child_a_worker_sees_the_whole_task_and_its_flows_writes() {
    let flow: Role = ("flow", |memory| {
        let [.., buffer]: [_; WORDS + 1] = memory.words();
        buffer.store(1);
        publish(memory, Task::FENCED);
        0
    });
    let worker: Role = ("worker", |memory| {
        let [.., buffer]: [_; WORDS + 1] = memory.words();
        match observe(memory, false) {
            (Observation::Task, task) => u64::from(task == [0, 7, 2, Task::FENCED]) & buffer.load(Relaxed),
            (other, _) => (other == Observation::Nothing).into(),
        }
    });
    check([flow, worker], |[_, seen]| seen != 0, &[("flow", Release), ("worker", Acquire)]);
}

#[test]
fn child_a_worker_that_has_been_lapped_misses_no_task() {
    let flow: Role = ("flow", |memory| {
        let [first_word] = memory.words();
        publish(memory, 0);
        QueuePosition(task_queue::ENTRIES as u64).skip(first_word);
        0
    });
    let worker: Role = ("worker", |memory| match observe(memory, false).0 {
        Observation::Lapped => (observe(memory, true).0 == Observation::Task).into(),
        other => (other != Observation::Skipped).into(),
    });
    check([flow, worker], |[_, seen]| seen != 0, &[("flow", Release), ("worker", Acquire)]);
}

#[test]
fn child_a_flow_sees_the_results_of_all_its_shares() {
    fn share<const SHARE: usize>(memory: &Memory) -> u64 {
        let words: [_; 3] = memory.words();
        words[SHARE].store(1);
        task_queue::complete_share(words[2], true);
        0
    }
    let flow: Role = ("flow", |memory| {
        let [first, second, count] = memory.words();
        if task_queue::read_completions(count) == 2 { first.load(Relaxed) & second.load(Relaxed) } else { NOTHING }
    });
    let sites = [("first", Release), ("second", Release), ("flow", Acquire)];
    check([("first", share::<0>), ("second", share::<1>), flow], |[.., seen]| seen != 0, &sites);
}

/// A member that writes a word, arrives at the barrier on `LINE`, and gives the other's word if it has passed.
fn member<const OWN: usize, const LINE: u32>(memory: &Memory) -> u64 {
    let words: [_; 3] = memory.words();
    words[OWN].store(1);
    team::arrive(words[2], team::weight(LINE));
    if team::have_arrived(words[2], 2 * team::weight(LINE)) { words[1 - OWN].load(Relaxed) } else { NOTHING }
}

#[test]
fn team_a_member_that_passes_a_barrier_sees_what_the_others_wrote() {
    let sites = [("first", Release), ("first", Acquire), ("second", Release), ("second", Acquire)];
    let holds = |seen: [u64; 2]| !seen.contains(&0) && seen != [NOTHING; 2];
    check([("first", member::<0, 7>), ("second", member::<1, 7>)], holds, &sites);
}

#[test]
fn team_members_at_different_barriers_pass_neither() {
    check([("first", member::<0, 7>), ("second", member::<1, 8>)], |seen| seen == [NOTHING; 2], &[]);
}

#[test]
fn team_a_lease_never_ends_under_a_team() {
    let scheduler: Role = ("scheduler", |memory| team::try_admit(memory.words::<1>()[0]).into());
    let poller: Role = ("poller", |memory| team::try_close(memory.words::<1>()[0]).into());
    check([scheduler, poller], |[launches, ends]| launches + ends == 1, &[("scheduler", ATOMIC), ("poller", ATOMIC)]);
}
