//! `cargo dwell`.

mod bindings;
mod doctor;
mod driver;
mod inspect;
mod modules;
mod new;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use xshell::Shell;

use crate::bindings::Language;

/// Makes dwell projects, checks the machine, and shows what a module holds
#[derive(Parser)]
#[command(bin_name = "cargo dwell", version)]
enum Task {
    /// Make a workspace with one small service, a test and a benchmark
    New {
        /// Where to make it. The folder must be empty or absent
        dir: PathBuf,
        /// Where the project finds dwell [default: where this command was installed from]
        #[arg(long, value_name = "PATH_OR_GIT_URL")]
        dwell: Option<String>,
        /// Make it a Python package too, which `pip install` builds with the service inside
        #[arg(long)]
        python: bool,
    },
    /// Check the toolchain, the driver, the GPUs and the environment, and print each fix
    Doctor {
        /// Install Rust's sources if they are missing
        #[arg(long)]
        fix: bool,
    },
    /// Show a module's methods, on-chip bytes and registers, and the lines that use the stack
    Inspect {
        /// A module file [default: those that this project has built]
        file: Option<PathBuf>,
        /// Print the PTX instead
        #[arg(long)]
        ptx: bool,
        /// The compute capability, such as 86
        #[arg(long, default_value = "90")]
        sm: u32,
    },
    /// Print a `.pyi` stub of the services, for Python's type checkers and editors
    Stub {
        /// A module file [default: those that this project has built]
        file: Option<PathBuf>,
    },
    /// Print a C header with the services' types, and a typed function for each method
    Header {
        /// A module file [default: those that this project has built]
        file: Option<PathBuf>,
    },
}

fn main() -> ExitCode {
    // cargo passes the subcommand's name first.
    let arguments = std::env::args_os().enumerate().filter(|(place, word)| *place != 1 || word != "dwell");
    let task = Task::parse_from(arguments.map(|(_, word)| word));
    let done = Shell::new().map_err(Into::into).and_then(|sh| match task {
        Task::New { dir, dwell, python } => new::make(&dir, dwell, python),
        Task::Doctor { fix } => doctor::examine(&sh, fix),
        Task::Inspect { file, ptx, sm } => inspect::show(&sh, file, ptx, sm),
        Task::Stub { file } => bindings::print(&sh, file, Language::Python),
        Task::Header { file } => bindings::print(&sh, file, Language::C),
    });
    match done {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
