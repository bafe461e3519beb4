//! Has cargo notice an edit to the embedded templates.

fn main() {
    println!("cargo::rerun-if-changed=../template");
    println!("cargo::rerun-if-changed=../template-python");
}
