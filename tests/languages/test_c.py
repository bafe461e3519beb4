"""The C interface, as C programs use it."""

import shutil
import sys
from pathlib import Path

from conftest import BUILT, ROOT, SERVICES, run

INCLUDES = [f"-I{ROOT}/capi/include", f"-I{BUILT}"]
WARNINGS = ["-Wall", "-Wextra", "-Werror"]


def test_three_libraries_share_a_buffer(device: str) -> None:
    output = run(ROOT / "examples/three_libraries/run.sh", BUILT, device=device)
    assert f"the sum is {sum(range(1000)) + 1000 * 2000}" in output
    assert ("the simulator" in output) == (device == "sim")


def compiled(source: str, folder: Path) -> Path:
    flags = ["-std=c11", *WARNINGS, "-pthread", *INCLUDES, f"-L{BUILT}", f"-Wl,-rpath,{BUILT}"]
    run("cc", Path(__file__).with_name(source), "-o", folder / "program", *flags, "-ldwell")
    return folder / "program"


def test_the_interface_serves_and_refuses_as_its_header_says(device: str, tmp_path: Path) -> None:
    assert run(compiled("interface.c", tmp_path), SERVICES, device=device) == "done\n"


def test_a_generated_header_reaches_tickets_batches_events_callbacks_and_controls(device: str, tmp_path: Path) -> None:
    copy = shutil.copy(SERVICES, tmp_path / "copy.so")
    assert run(compiled("typed.c", tmp_path), SERVICES, copy, device=device) == "done\n"


def test_a_forked_child_attaches_and_a_snapshot_is_restored(device: str, tmp_path: Path) -> None:
    assert run(compiled("sharing.c", tmp_path), SERVICES, tmp_path, device=device) == "done\n"


def test_the_headers_are_cpp_too() -> None:
    program = ["-include", "services.h", "/dev/null"]
    assert run("c++", "-x", "c++", "-fsyntax-only", *WARNINGS, *INCLUDES, *program) == ""


def test_libraries_export_no_driver_symbol() -> None:
    for library in (BUILT / "libdwell.so", BUILT / "examples/libsearch_service.so"):
        names = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
        assert "dwell_open" in names or "dwell_exports_1" in names
        assert [name for name in names if name.startswith("cu")] == []


def test_python_joins_the_runtime_that_the_process_has() -> None:
    program = f"import ctypes; ctypes.CDLL('{BUILT}/libdwell.so'); import dwell; print(open('/proc/self/maps').read())"
    copies = {line.split()[-1] for line in run(sys.executable, "-c", program).splitlines() if "/libdwell." in line}
    assert copies == {str((BUILT / "libdwell.so").resolve())}
