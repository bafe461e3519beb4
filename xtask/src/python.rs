//! The Python package, and the tests of it and of the C interface.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// Installs the package as a user would, in an environment of its own, and runs `tests/languages`.
pub fn test(sh: &Shell, target: &Path) -> Result<()> {
    let home = target.join("tools/python");
    if !home.join("bin/pip").exists() {
        cmd!(sh, "python3 -m venv {home}").run().context("the tests of C and Python need Python 3.11 or newer")?;
    }
    // The debug profile has most of its dependencies built already.
    let install = cmd!(sh, "{home}/bin/pip install --quiet --disable-pip-version-check pytest ./python");
    install.env("SETUPTOOLS_RUST_CARGO_PROFILE", "dev").run()?;
    Ok(cmd!(sh, "{home}/bin/pytest -q tests/languages").env("DWELL_BUILT", target.join("debug")).run()?)
}
