//! What to show of rustc's messages when the GPU's build fails, and the advice that they call for.

use std::collections::BTreeSet;
use std::path::Path;

use cargo_metadata::diagnostic::{Diagnostic, DiagnosticLevel};

const NO_STD: &str = "Its library must be `#![no_std]`, with host-only dependencies under \
                      `[target.'cfg(not(target_os = \"cuda\"))'.dependencies]`.";
const LIBM: &str = "Methods such as `sin` and `exp` belong to `std`. Use `dwell_gpu::math`, which is fast, or the \
                    `libm` crate, which is accurate.";
const HOST_ONLY: &str = "If that code is only for the host, mark it `#[cfg(not(target_os = \"cuda\"))]`.";

/// What the prelude of `std` has, and that of `core` lacks.
const ONLY_IN_STD: [&str; 13] = [
    "Box",
    "String",
    "ToOwned",
    "ToString",
    "Vec",
    "dbg",
    "eprint",
    "eprintln",
    "format",
    "print",
    "println",
    "thread_local",
    "vec",
];

/// The errors of one build.
#[derive(Default)]
pub struct Errors {
    /// As rustc would print them.
    pub text: String,
    /// Whether a constant has panicked, as one does that checks a limit.
    pub has_failed_constant: bool,
    remedies: BTreeSet<&'static str>,
}

impl Errors {
    /// Takes rustc's next message. `runtime` is the folder of `dwell-gpu`.
    pub fn add(&mut self, message: Diagnostic, runtime: Option<&Path>) {
        let is_shown = match message.level {
            DiagnosticLevel::Error | DiagnosticLevel::Ice => true,
            // A limit that a generic function checks fails inside that function. Notes of their own then give its callers,
            // and so the user's line.
            DiagnosticLevel::Note => !self.text.is_empty() && !runtime.is_some_and(|folder| is_in(&message, folder)),
            // The host's build of the same source shows the warnings.
            _ => false,
        };
        if is_shown {
            self.has_failed_constant |= message.code.as_ref().is_some_and(|code| code.code == "E0080");
            self.remedies.extend(remedy(&message));
            self.text += &message.rendered.unwrap_or_default();
        }
    }

    /// The remedies that apply, each on a new line. rustc does not say how the GPU's build differs from the host's.
    pub fn advice(&self) -> String {
        // Without `no_std` nothing resolves, so the other errors mean nothing.
        let applies = |remedy: &&&str| **remedy == NO_STD || !self.remedies.contains(NO_STD);
        self.remedies.iter().filter(applies).flat_map(|remedy| ["\n", remedy]).collect()
    }
}

fn is_in(message: &Diagnostic, folder: &Path) -> bool {
    message.spans.iter().any(|span| span.is_primary && Path::new(&span.file_name).starts_with(folder))
}

/// It reads only rustc's own words, and not the source that they quote.
fn remedy(error: &Diagnostic) -> Option<&'static str> {
    let words = &error.message;
    let names = |name: &&str| words.contains(&format!("`{name}`"));
    let labels = error.spans.iter().filter_map(|span| span.label.as_ref());
    let mut details = labels.chain(error.children.iter().map(|child| &child.message));
    let is_unresolved = ["cannot find", "unresolved", "failed to resolve"].iter().any(|start| words.starts_with(start));
    if words.starts_with("can't find crate for `std`") {
        Some(NO_STD)
    } else if words.starts_with("no method named") && ["f32", "f64"].iter().any(names) {
        Some(LIBM)
    } else if words.starts_with("can't find crate")
        || is_unresolved && ONLY_IN_STD.iter().any(names)
        || is_unresolved && details.any(|detail| detail.contains("unlinked crate") || detail.contains("configured out"))
    {
        Some(HOST_ONLY)
    } else {
        None
    }
}
