//! The one-block index as a library, for `python/examples/search.py`.

dwell_gpu::export!(search::Index);
