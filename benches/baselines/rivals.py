"""What a user would write in PyTorch, timed from host input to host answer.

Prints rows of bench.csv: case,metric,value. Shapes match the real data. The values are random,
which does not change the timing.
"""

import time
from collections.abc import Callable

import torch

ROUNDS = 3000


def report(case: str, work: Callable[[], object], stream: torch.cuda.Stream) -> None:
    """Prints percentiles of individual calls, after a tenth as many to warm up."""
    times = []
    for _ in range(ROUNDS + ROUNDS // 10):
        start = time.perf_counter_ns()
        work()
        stream.synchronize()
        times.append((time.perf_counter_ns() - start) / 1e3)
    times = sorted(times[-ROUNDS:])
    print(f"{case},p50_us,{times[ROUNDS // 2]:.3f}")
    print(f"{case},p99_us,{times[ROUNDS * 99 // 100]:.3f}")


def eager_and_graph(case: str, work: Callable[[], object]) -> None:
    """The CUDA graph is the faster, so it takes the case's own name."""
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        report(f"{case}_eager", work, stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            work()
        report(case, graph.replay, stream)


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


def conjugate_gradient(case: str, side: int) -> None:
    """One iteration on the five-point Laplacian, with the copy that its stop test needs."""
    n = side * side
    at = torch.arange(n).view(side, side)
    neighbours = ((at[1:], at[:-1]), (at[:, 1:], at[:, :-1]))
    pairs = torch.cat([torch.stack([a.flatten(), b.flatten()]) for a, b in neighbours], 1)
    index = torch.cat([pairs, pairs.flip(0), at.flatten().expand(2, n)], 1)
    values = torch.cat([-torch.ones(2 * pairs.shape[1]), 4 * torch.ones(n)]).double()
    matrix = torch.sparse_coo_tensor(index, values).coalesce().to_sparse_csr().cuda()
    r = torch.rand(n, dtype=torch.double, device="cuda")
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
    with torch.inference_mode():
        search("torch_search_digits", 1500, 64)
        conjugate_gradient("torch_cg_iteration", 256)
