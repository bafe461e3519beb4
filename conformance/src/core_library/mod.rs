//! The larger parts of `core`, and the language's features beyond arithmetic.
//!
//! Most cases take a seed, from which they make their data, and return a digest of their results.

shards! {
    #[cfg(feature = "atomics")]
    mod atomics;
    mod calls;
    mod formatting;
    mod indirect_calls;
    mod iterators;
    mod memory;
    mod parsing;
    mod regressions;
    mod sorting;
    mod text;
}
