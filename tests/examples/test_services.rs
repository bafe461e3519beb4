//! The services that the tests and benchmarks call from C and Python.

use dwell_tests::services::deep::Deep;
use dwell_tests::services::timed::{Busy, Ping};
use dwell_tests::services::{echo::Echo, numbers::Numbers, store::Store, unruly::Unruly, witness::Witness};

dwell_gpu::export!(Echo, Numbers, Store, Unruly, Witness, Deep, Ping, Busy);
