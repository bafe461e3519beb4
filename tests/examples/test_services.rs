//! The services that the tests of C and Python call.

use dwell_tests::services::{echo::Echo, numbers::Numbers, store::Store, unruly::Unruly, witness::Witness};

dwell_gpu::export!(Echo, Numbers, Store, Unruly, Witness);
