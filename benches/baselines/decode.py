"""One token of a language model in PyTorch, as a CUDA graph with a static cache and the token kept on the GPU.

Prints rows of bench.csv: case,metric,value. Like decode.cuh it does less than a real model: the norms have no gains,
positions are not rotated, and the context stays at 256.
"""

import time

import torch
import torch.nn.functional as F

CONTEXT, HEAD, TOKENS = 256, 64, 200


def matrix(rows: int, width: int) -> torch.Tensor:
    return torch.randn(rows, width, device="cuda", dtype=torch.half).div_(width**0.5)


class Layer:
    def __init__(self, hidden: int, inner: int, heads: int, kv_heads: int) -> None:
        self.heads = [heads, kv_heads, kv_heads]
        self.qkv = matrix(sum(self.heads) * HEAD, hidden)
        self.project = matrix(hidden, hidden)
        self.gate_and_up = matrix(2 * inner, hidden)
        self.down = matrix(hidden, inner)
        self.keys, self.values = torch.randn(2, 1, kv_heads, CONTEXT + 1, HEAD, device="cuda", dtype=torch.half)

    def __call__(self, x: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        query, key, value = F.linear(normed(x), self.qkv).view(1, -1, 1, HEAD).split(self.heads, 1)
        self.keys[:, :, position] = key
        self.values[:, :, position] = value
        mix = F.scaled_dot_product_attention(query, self.keys, self.values, enable_gqa=True)
        x = x + F.linear(mix.reshape(x.shape), self.project)
        gate, up = F.linear(normed(x), self.gate_and_up).chunk(2, 1)
        return x + F.linear(F.silu(gate) * up, self.down)


def normed(x: torch.Tensor) -> torch.Tensor:
    return F.rms_norm(x, x.shape[-1:], eps=1e-5)


def report(case: str, *, layers: int, hidden: int, inner: int, heads: int, kv_heads: int, vocabulary: int) -> None:
    stack = [Layer(hidden, inner, heads, kv_heads) for _ in range(layers)]
    embeddings = matrix(vocabulary, hidden)
    token, position = (torch.tensor([value], device="cuda") for value in (0, CONTEXT))

    def step() -> None:
        x = embeddings[token]
        for layer in stack:
            x = layer(x, position)
        token.copy_(F.linear(normed(x), embeddings).argmax(1))

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()

    def us_per_token() -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(TOKENS):
            graph.replay()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / TOKENS * 1e6

    print(f"{case},us_per_token,{sorted(us_per_token() for _ in range(3))[1]:.1f}")


if __name__ == "__main__":
    with torch.inference_mode():
        report("torch_decode_1b", layers=16, hidden=2048, inner=8192, heads=32, kv_heads=8, vocabulary=128_256)
        report("torch_decode_135m", layers=30, hidden=576, inner=1536, heads=9, kv_heads=3, vocabulary=49_152)
