//! Has cargo notice an edit to the embedded template.

fn main() {
    println!("cargo::rerun-if-changed=../template");
}
