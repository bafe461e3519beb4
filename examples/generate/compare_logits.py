"""Holds the model against `transformers` in f32, on a GPU: `python3 compare_logits.py PROGRAM`.

PROGRAM is the example `logits` of the tests. `transformers` writes random checkpoints of two real shapes for it.
"""

import json
import subprocess
import sys
import tempfile
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

LENGTHS = [1, 2, 65, 300, 2049]
TOLERANCE = 0.01
LLAMA_3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500_000.0,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}


def agrees(program: str, name: str, dtype: torch.dtype, **settings: Any) -> bool:
    # Weights of this size make attention sharp enough to show a wrong position.
    spread = 1.5 * settings["hidden_size"] ** -0.5
    config = LlamaConfig(max_position_embeddings=131_072, initializer_range=spread, eos_token_id=None, **settings)
    with torch.device("cuda"):
        model = LlamaForCausalLM(config)
    for weights in model.parameters():
        if weights.dim() == 1:
            weights.uniform_(0.5, 1.5)
        weights.data = weights.to(dtype)
    tokens = torch.randint(config.vocab_size, [1, max(LENGTHS)], device="cuda")
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder, max_shard_size="1GB")
        command = [program, folder, *map(str, LENGTHS)]
        output = subprocess.run(command, input=str(tokens[0].tolist()), check=True, stdout=subprocess.PIPE, text=True)
    *logits, answer, again = map(json.loads, output.stdout.splitlines())

    expected = model.float()(tokens).logits[0, [length - 1 for length in LENGTHS]].cpu()
    worst = float(((torch.tensor(logits) - expected).abs().amax(1) / expected.abs().amax(1)).max())
    repeats = "the same" if answer == again else "OTHER"
    print(f"{name}: logits within {worst:.1e} of the largest, and {repeats} tokens twice")
    return worst <= TOLERANCE and answer == again


def main(program: str) -> None:
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    small = {"num_hidden_layers": 30, "hidden_size": 576, "intermediate_size": 1536, "vocab_size": 49_152}
    small |= {"num_attention_heads": 9, "num_key_value_heads": 3}
    large = {"num_hidden_layers": 16, "hidden_size": 2048, "intermediate_size": 8192, "vocab_size": 128_256}
    large |= {"num_attention_heads": 32, "num_key_value_heads": 8}
    outcomes = [
        agrees(program, "135M in f16", torch.half, **small),
        agrees(program, "1B in bf16", torch.bfloat16, tie_word_embeddings=True, rope_parameters=LLAMA_3_ROPE, **large),
    ]
    sys.exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main(sys.argv[1])
