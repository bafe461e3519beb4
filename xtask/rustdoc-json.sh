#!/bin/sh
# rustdoc, writing JSON. Giving the variable to cargo instead would rebuild every crate whose build script watches it.
RUSTC_BOOTSTRAP=1 exec rustdoc "$@" -Zunstable-options --output-format=json
