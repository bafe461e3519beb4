//! The Python package, and the tests of it and of the C interface.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// Builds the package's wheel, installs that where there is no Rust, and runs `tests/languages`.
pub fn test(sh: &Shell, target: &Path, home: &Path) -> Result<()> {
    let environment = target.join("tools/python");
    let programs = environment.join("bin");
    if !programs.join("pip").exists() {
        cmd!(sh, "python3 -m venv {environment}")
            .run()
            .context("the tests of C and Python need Python 3.11 or newer")?;
    }
    let pip = || cmd!(sh, "{programs}/pip --quiet --disable-pip-version-check");
    pip().args(["install", "pytest", "numpy", "mypy==1.18.*", "ray==2.61.*"]).run()?;
    let wheels = sh.create_temp_dir()?;
    // The debug profile has most of its dependencies built already.
    let build = pip().args(["wheel", "--no-deps", "./python", "--wheel-dir"]).arg(wheels.path());
    build.env("SETUPTOOLS_RUST_CARGO_PROFILE", "dev").run()?;
    let install = pip().args(["install", "--no-deps", "--force-reinstall"]).args(sh.read_dir(wheels.path())?);
    install.env("PATH", &programs).run()?;

    let built = target.join("debug");
    declare_test_services(sh, home, &built)?;
    Ok(cmd!(sh, "{programs}/pytest -q tests/languages").env("DWELL_BUILT", built).run()?)
}

/// Writes the stub and the header of the test services into a folder. `home` has their module.
pub fn declare_test_services(sh: &Shell, home: &Path, folder: &Path) -> Result<()> {
    let module = home.join("dwell-tests.dwell");
    for (task, file) in [("stub", "services.pyi"), ("header", "services.h")] {
        let text = cmd!(sh, "cargo run --quiet --package cargo-dwell -- {task} {module}").read()?;
        sh.write_file(folder.join(file), text + "\n")?;
    }
    Ok(())
}
