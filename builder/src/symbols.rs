//! Symbols that a service uses and does not define.

/// Whether the host links it: it is of the device runtime, which launches child grids.
pub fn is_linked_by_host(name: &str) -> bool {
    name.starts_with("__cudaCDP2")
}

/// The complaint about any other, to follow the name of the function that uses it.
pub fn undefined(symbol: &str) -> String {
    let name = crate::rust::demangle(symbol);
    if ["malloc", "free", "vprintf", "__assertfail"].contains(&symbol) || symbol.contains("rust_no_alloc_shim") {
        format!(
            "needs `{name}`, and a service may not allocate, print or assert through CUDA; \
             use buffers, `dwell_gpu::info!` and the `assert!` of `core`"
        )
    } else {
        format!("needs `{name}`, which nothing defines. The GPU has no C library; for mathematics use the `libm` crate")
    }
}
