"""Saving a service's state, and going on from it."""

from pathlib import Path

import numpy as np
import pytest

import dwell
from conftest import SERVICES, Start


def test_a_snapshot_opens_in_a_restart_and_on_the_simulator(start: Start, tmp_path: Path) -> None:
    file = tmp_path / "vault"
    vault = start("Vault", spare_on_chip=512, workers=1)
    vault.keep(np.arange(50, dtype=np.uint32))
    vault.publish(np.uint16([3, 4]))
    vault.visit(0)
    vault.snapshot(file)
    answers = [vault.step().tolist(), vault.visit(0).tolist()]
    with vault.restart_from(file) as again:
        assert [again.step().tolist(), again.visit(0).tolist()] == answers
    with dwell.load(SERVICES, "Vault", device="sim", restore=file) as copy:
        assert [copy.step().tolist(), copy.visit(0).tolist()] == answers


def test_a_snapshot_that_does_not_suit_leaves_the_service_running(start: Start, tmp_path: Path) -> None:
    file = tmp_path / "counter"
    counter = start("Counter")
    counter.snapshot(file)
    with pytest.raises(dwell.SnapshotError, match="another layout"):
        start("Echo", restore=file)
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(dwell.SnapshotError, match="truncated"):
        counter.restart_from(file)
    assert counter.next()[0] == 1
