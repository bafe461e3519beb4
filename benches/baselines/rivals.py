"""What a user would write in PyTorch, timed from host input to host answer.

Prints rows of bench.csv: case,metric,value. Shapes match the real data. The values are random,
which does not change the timing.

usage: rivals.py [MATRIX.mtx ...]
"""

import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

ROUNDS = 3000


def report(case: str, work: Callable[[], object], stream: torch.cuda.Stream, gap_ns: int) -> None:
    """Prints percentiles of individual calls, after a tenth as many to warm up. Each follows an untimed gap."""
    times = []
    for _ in range(ROUNDS + ROUNDS // 10):
        until = time.perf_counter_ns() + gap_ns
        while time.perf_counter_ns() < until:
            pass
        start = time.perf_counter_ns()
        work()
        stream.synchronize()
        times.append((time.perf_counter_ns() - start) / 1e3)
    times = sorted(times[-ROUNDS:])
    print(f"{case},p50_us,{times[ROUNDS // 2]:.3f}")
    print(f"{case},p99_us,{times[ROUNDS * 99 // 100]:.3f}")


def eager_and_graph(case: str, work: Callable[[], object], gap_ns: int = 0) -> None:
    """The CUDA graph is the faster, so it takes the case's own name."""
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        report(f"{case}_eager", work, stream, gap_ns)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            work()
        report(case, graph.replay, stream, gap_ns)


def search(case: str, rows: int, width: int) -> None:
    """The ten nearest rows, in half precision."""
    base = torch.rand(rows, width, device="cuda", dtype=torch.half)
    norms = (base * base).sum(1)
    query = torch.rand(width, dtype=torch.half).pin_memory()
    answer = torch.empty(10, dtype=torch.long).pin_memory()

    def work() -> None:
        distances = torch.addmv(norms, base, query.to("cuda", non_blocking=True), alpha=-2)
        answer.copy_(distances.topk(10, largest=False).indices, non_blocking=True)

    eager_and_graph(case, work)


def lstm(case: str, inputs: int, units: int, gap_ns: int) -> None:
    """One step of two layers and a head, in half precision."""
    layers = [torch.nn.LSTMCell(width, units, device="cuda", dtype=torch.half) for width in (inputs, units)]
    head = torch.nn.Linear(units, 1, device="cuda", dtype=torch.half)
    states = torch.zeros(2, 2, 1, units, device="cuda", dtype=torch.half)
    sample, answer = (torch.rand(1, width, dtype=torch.half).pin_memory() for width in (inputs, 1))

    def work() -> None:
        x = sample.to("cuda", non_blocking=True)
        for layer, (hidden, cell) in zip(layers, states, strict=True):
            x, new_cell = layer(x, (hidden, cell))
            hidden.copy_(x)
            cell.copy_(new_cell)
        answer.copy_(head(x), non_blocking=True)

    eager_and_graph(case, work, gap_ns)


def poisson(side: int) -> torch.Tensor:
    """The five-point Laplacian."""
    n = side * side
    at = torch.arange(n).view(side, side)
    neighbours = ((at[1:], at[:-1]), (at[:, 1:], at[:, :-1]))
    pairs = torch.cat([torch.stack([a.flatten(), b.flatten()]) for a, b in neighbours], 1)
    index = torch.cat([pairs, pairs.flip(0), at.flatten().expand(2, n)], 1)
    values = torch.cat([-torch.ones(2 * pairs.shape[1]), 4 * torch.ones(n)]).double()
    return torch.sparse_coo_tensor(index, values)


def read_matrix(path: Path) -> torch.Tensor:
    """A Matrix Market file of real entries. A symmetric one lists only a triangle."""
    rows, columns, values = torch.from_numpy(np.loadtxt(path, comments="%")[1:]).T
    index = torch.stack([rows, columns]).long() - 1
    mirrored = (rows != columns) & ("symmetric" in path.read_text().partition("\n")[0])
    return torch.sparse_coo_tensor(
        torch.cat([index, index.flip(0)[:, mirrored]], 1), torch.cat([values, values[mirrored]])
    )


def conjugate_gradient(case: str, entries: torch.Tensor) -> None:
    """One iteration, with the copy that its stop test needs."""
    matrix = entries.coalesce().to_sparse_csr().cuda()
    r = torch.rand(len(matrix), dtype=torch.double, device="cuda")
    x, p, rr = torch.zeros_like(r), r.clone(), r @ r
    residual = torch.empty((), dtype=torch.double).pin_memory()

    def work() -> None:
        q = matrix @ p
        alpha = rr / (p @ q)
        x.addcmul_(p, alpha)
        r.addcmul_(q, alpha, value=-1)
        new = r @ r
        p.mul_(new / rr).add_(r)
        residual.copy_(rr.copy_(new), non_blocking=True)

    eager_and_graph(case, work)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Sparse")
    with torch.inference_mode():
        search("torch_search_digits", 1500, 64)
        search("torch_search_fashion", 60_000, 784)
        lstm("torch_lstm_step", 128, 96, 20_000)
        lstm("torch_lstm_back_to_back", 128, 96, 0)
        conjugate_gradient("torch_cg_iteration", poisson(256))
        for path in map(Path, sys.argv[1:]):
            conjugate_gradient(f"torch_solve_{path.stem}", read_matrix(path))
