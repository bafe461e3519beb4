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


if __name__ == "__main__":
    with torch.inference_mode():
        search("torch_search_digits", 1500, 64)
