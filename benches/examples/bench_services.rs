//! The services of the benchmarks in `benches/python`.

dwell_gpu::export!(dwell_benches::Ping, dwell_benches::Busy);
