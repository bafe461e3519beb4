//! The collection as a library, for `python/examples/ray_search.py`.

dwell_gpu::export!(search::Collection);
