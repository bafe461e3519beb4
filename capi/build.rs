//! Makes the library one for the whole process.

fn main() {
    // The loader then takes any copy that is already loaded for this one, and never unloads it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libdwell.so,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
