//! What a user sees of a broken limit. In each source, a comment has what the error at its line must say.

use crate::folder::Folder;
use crate::{member, turn};

const START: &str = "#![no_std]
use dwell_gpu::*;
#[derive(Clone, Copy)]
#[repr(C, align(32))]
pub struct Wide([u8; 32]);
unsafe impl bytemuck::Zeroable for Wide {}
unsafe impl bytemuck::Pod for Wide {}
#[derive(State)]
pub struct Answer;
";

const INIT: &str = "fn init(_: &mut Block) -> Self { Self }";

/// A project whose library is [`START`] and then `source`, and that library's text with its comments.
fn project(source: &str) -> (Folder, String) {
    let project = member("x");
    let manifest = std::fs::read_to_string(project.path("app/Cargo.toml")).unwrap();
    project.write("app/Cargo.toml", &manifest.replacen("helper.path", "bytemuck = '1'\nhelper.path", 1));
    let source = format!("{START}{}", source.replace("INIT", INIT));
    // rustc quotes the line of an error, so the comments must not be in the file.
    let code = source.lines().flat_map(|line| [line.split("//").next().unwrap(), "\n"]);
    project.write("app/src/lib.rs", &String::from_iter(code));
    (project, source)
}

/// Builds a library, and checks that each line with a comment gets its error, and that there is no hint.
#[track_caller]
fn assert_each_line_is_named(source: &str) {
    let _turn = turn();
    let (project, source) = project(source);
    let output = project.assert_refused(&[]);
    let (errors, advice) = output.split_once("`sample` does not compile for the GPU").expect(&output);
    assert!(advice.trim().is_empty() && !errors.contains("no_std"), "a hint does not apply:\n{output}");
    let errors = Vec::from_iter(errors.split("\n  error").skip(1));
    for (line, number) in source.lines().zip(1..) {
        let Some((_, words)) = line.split_once("// ") else { continue };
        let place = format!("--> src/lib.rs:{number}:");
        let is_named = errors.iter().any(|error| error.contains(words) && error.contains(&place));
        assert!(is_named, "no error says {words:?} at line {number}:\n{output}");
    }
}

#[test]
fn a_broken_limit_of_a_signature_names_its_method_line_and_numbers() {
    assert_each_line_is_named(
        "const WORKERS: usize = 513;
        #[service(workers = WORKERS)] // from 1 to 512; `Answer` has 513
        impl Answer {
            INIT
            pub fn a(&mut self, _: &[u8; 2049]) {} // arguments of `Answer::a` would take 2,049 bytes, and the limit is 2,048
            pub fn b(&self) -> [u8; 2050] { [0; _] } // reply of `Answer::b` would take 2,050 bytes, and the limit is 2,048
            pub fn c(&mut self, _: Events<[u8; 2051]>) {} // event of `Answer::c` would take 2,051 bytes, and the limit is 2,048
            pub fn d(&mut self, _: Slice<Wide>) {} // `Wide` in `Answer::d` is aligned to 32 bytes, and the limit is 16
            #[child]
            fn e(_: &mut Block, _: Part, _: [u32; 161]) {} // arguments of `Answer::e` would take 644 bytes, and the limit is 640
            #[child(reduce = |a, _| a)]
            fn f(_: &mut Block, _: Part) -> [u32; 9] { [0; 9] } // result of `Answer::f` would take 36 bytes, and the limit is 32
            #[child]
            fn g(_: &mut Block, _: Part, _: Wide) {} // argument of `Answer::g` is aligned to 32 bytes, and the limit is 16
            #[keyed]
            pub fn h(&mut self, _: u64, _: [u64; 80]) {} // arguments of `Answer::h` would take 648 bytes, and the limit is 640
            #[keyed]
            pub fn i(&mut self, _: u64) -> [u64; 5] { [0; 5] } // result of `Answer::i` would take 40 bytes, and the limit is 32
            pub async fn j(_: Flow<'_, Self>, _: [u8; 1600]) {} // future of `Answer::j` would take 1,6
            pub async fn k(_: Flow<'_, Self>) -> [u8; 129] { [0; _] } // reply of `Answer::k` would take 129 bytes, and the limit is 128
            pub async fn l(_: Flow<'_, Self>, _: Callback<'_, [u8; 130], u8>) {} // question to a callback of `Answer::l` would take 130 bytes
            pub async fn m(_: Flow<'_, Self>, _: Callback<'_, u8, [u8; 131]>) {} // answer from a callback of `Answer::m` would take 131 bytes
            pub fn n(&self) { info!(\"{0}{0}{0}{0}{0}{0}{0}{0}{0}\", 1) } // has 9 arguments, and the limit is 8
        }",
    );
}

#[test]
fn the_first_handler_too_many_is_named() {
    let handlers = String::from_iter((0..1024).map(|number| format!("pub fn h{number}(&self) {{}}")));
    assert_each_line_is_named(&format!(
        "#[service] impl Answer {{ INIT {handlers}
            pub fn last(&self) {{}} // at most 1,024 handlers, and from `last` on `Answer` has 1 more
        }}"
    ));
}

#[test]
fn a_limit_that_a_generic_function_checks_names_the_users_line() {
    assert_each_line_is_named(
        "#[service(workers = 1)]
        impl Answer {
            INIT
            #[child]
            fn step(block: &mut Block, _: Part) {
                let _: OnChip<u32> = block.on_chip(|_| 0); // `OnChip<T>` has no fixed length
            }
            pub async fn flow(flow: Flow<'_, Self>) {
                flow.run(Self::child().step().as_grid()).await // child grids need `#[service(grid_lanes = N)]`
            }
        }",
    );
}

#[test]
fn a_field_that_is_aligned_too_strictly_is_named() {
    assert_each_line_is_named(
        "#[derive(State)]
        pub struct Rows {
            rows: OnChip<Wide, 4>, // state may be aligned to 16 bytes at most
        }
        #[service]
        impl Rows {
            fn init(block: &mut Block) -> Self { Self { rows: block.on_chip(|_| Wide([0; 32])) } }
        }",
    );
}

#[test]
fn a_buffers_element_that_is_aligned_too_strictly_names_the_hosts_line() {
    let _turn = turn();
    let (project, _) = project("#[service] impl Answer { INIT }");
    project.write(
        "app/src/main.rs",
        "fn main() {\n    drop(dwell::Device::best().unwrap().zeroed::<sample::Wide>(1));\n}",
    );
    project.assert_refused(&["a buffer's element is aligned to 32 bytes, and the limit is 16", "--> src/main.rs:2:"]);
}
