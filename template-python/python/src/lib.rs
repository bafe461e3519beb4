//! The library inside the Python package. Each service that Python can start is listed here.

dwell_gpu::export!(gpu::Histogram);
