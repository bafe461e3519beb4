//! The atomics of `core`. A GPU has no atomic instructions for a lane's stack, and none for single bytes.

use core::hint::black_box;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicI8, AtomicI16, AtomicI32, AtomicI64};
use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize, fence};

use crate::data::digest;

/// Applies every operation to the middle one of three atomics. Its neighbours must stay as they are.
macro_rules! every_operation {
    ($atomic:ty, $a:ident, $b:ident) => {{
        let atomics = [$b, $a, $b].map(<$atomic>::new);
        let atomic = black_box(&atomics[1]);
        let exchanges = [$b, $a].map(|current| atomic.compare_exchange(current, !$a, AcqRel, Acquire));
        let earlier = [
            atomic.fetch_add($b, Relaxed),
            atomic.fetch_max($a, Acquire),
            atomic.fetch_sub($a, Release),
            atomic.fetch_min($b, AcqRel),
            atomic.fetch_xor($a, SeqCst),
            atomic.fetch_nand($b, Relaxed),
            atomic.fetch_or($a, Relaxed),
            atomic.fetch_and($b, Relaxed),
            atomic.swap($a, Relaxed),
            atomic.load(Acquire),
        ];
        atomic.store($b / 2, Release);
        digest((exchanges, earlier, atomics.map(<$atomic>::into_inner)))
    }};
}

// All lanes share these, so the cases return only what holds in any order of their operations.
static COUNTER: AtomicU64 = AtomicU64::new(1 << 40);
static BITS: [AtomicU8; 5] = [const { AtomicU8::new(0) }; 5];
static HIGHEST: AtomicI16 = AtomicI16::new(i16::MIN);
static LOWEST: AtomicI32 = AtomicI32::new(i32::MAX);

shard! {
    Atomics, "atomics";

    static_counter(step: u8) => {
        let before = COUNTER.fetch_add(step.into(), AcqRel);
        fence(SeqCst);
        before >= 1 << 40 && COUNTER.load(Acquire) >= before + u64::from(step)
    };
    static_bytes(i: usize, bits: u8) => {
        BITS[i % 5].fetch_or(bits, Relaxed);
        BITS[i % 5].load(Relaxed) & bits
    };
    static_extremes(a: i16, b: i32) => {
        HIGHEST.fetch_max(a, SeqCst);
        LOWEST.fetch_min(b, SeqCst);
        (HIGHEST.load(SeqCst) >= a, LOWEST.load(SeqCst) <= b)
    };
    local_that_stays(a: u32, b: u32) => {
        let atomic = AtomicU32::new(a);
        (atomic.fetch_add(b, Relaxed), atomic.into_inner())
    };
    local_bool(a: bool, b: bool) => {
        let atomic = AtomicBool::new(a);
        let atomic = black_box(&atomic);
        digest([atomic.fetch_xor(b, Relaxed), atomic.fetch_nand(a, AcqRel), atomic.swap(b, SeqCst), atomic.load(SeqCst)])
    };
    local_i8(a: i8, b: i8) => every_operation!(AtomicI8, a, b);
    local_u16(a: u16, b: u16) => every_operation!(AtomicU16, a, b);
    local_u32(a: u32, b: u32) => every_operation!(AtomicU32, a, b);
    local_i64(a: i64, b: i64) => every_operation!(AtomicI64, a, b);
    local_usize(a: usize, b: usize) => every_operation!(AtomicUsize, a, b);
}
