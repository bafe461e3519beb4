#!/usr/bin/env bash
# Builds the three libraries and their program, and runs it. Give a folder that has libdwell.so and
# libthree_libraries.so, or none to have cargo build those.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
if [ $# -eq 0 ]; then
    (cd "$here" && cargo build --release -p dwell-c -p three_libraries)
    set -- "${CARGO_TARGET_DIR:-$here/../../target}/release"
fi
built=$(cd "$1" && pwd)
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT

flags=(-std=c11 -O2 -Wall -Wextra -Werror "-I$here/../../capi/include")
for library in allocate compute release; do
    cc "${flags[@]}" -shared -fPIC "$here/$library.c" -o "$out/lib$library.so" "-L$built" "-Wl,-rpath,$built" -ldwell
done
cc "${flags[@]}" "$here/main.c" -o "$out/main" "-Wl,-rpath,$out" -pthread -ldl
"$out/main" "$built/libthree_libraries.so"
