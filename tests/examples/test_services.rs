//! The services that the tests and benchmarks call from C and Python.

use dwell_tests::services::counter::{Counter, NextCounter, SignedCounter};
use dwell_tests::services::generic::Real;
use dwell_tests::services::timed::{Busy, BusyWorkers, Ping, StructPing, Wide};
use dwell_tests::services::{deep::Deep, described::Depot, stream::Stream, vault::Vault};
use dwell_tests::services::{echo::Echo, numbers::Numbers, store::Store, unruly::Unruly, witness::Witness};

dwell_gpu::export!(
    Echo,
    Numbers,
    Store,
    Unruly,
    Witness,
    Deep,
    Depot,
    Stream,
    Real,
    Counter,
    NextCounter,
    SignedCounter,
    Ping,
    StructPing,
    Wide,
    Busy,
    BusyWorkers,
    Vault,
);
