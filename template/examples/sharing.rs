//! Shares the service with a second process, and then restarts it from a snapshot.

use std::process::Command;
use std::{env, fs};

use dwell::{Device, Options};
use gpu::Histogram;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    if let Some(socket) = env::args_os().nth(1) {
        // This process needs no GPU of its own.
        dwell::attach::<Histogram>(socket)?.record(b"hello")?;
        return Ok(());
    }
    let path = env::temp_dir().join(format!("histogram-{}", std::process::id()));
    let [socket, snapshot] = ["socket", "snapshot"].map(|kind| path.with_extension(kind));
    let histogram = Device::best()?.start_with::<Histogram>(Options::new().share(&socket))?;
    Command::new(env::current_exe()?).arg(&socket).status()?;

    histogram.snapshot(&snapshot)?;
    let histogram = histogram.restart_from(&snapshot)?;
    println!("after a restart: {:?}", histogram.record(b"")?);
    Ok(fs::remove_file(snapshot)?)
}
