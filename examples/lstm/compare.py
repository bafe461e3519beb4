"""Holds the `lstm` program against PyTorch in f32: `python3 compare.py PROGRAM`.

The model is first trained for a moment, so that its weights and its memory are a real model's.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
import torch
from safetensors.torch import save_file

STEPS = 10_000
TOLERANCE = 1e-2


def main(program: str) -> None:
    torch.manual_seed(1)
    lstm, head = torch.nn.LSTM(128, 96, 2), torch.nn.Linear(96, 4)
    model = torch.nn.ModuleDict({"lstm": lstm, "head": head})
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(100):
        batch = torch.randn(24, 32, 128)
        loss = torch.nn.functional.mse_loss(head(lstm(batch)[0])[2:], batch[:-2, :, :4])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    inputs = torch.randn(STEPS, 128)
    expected = head(lstm(inputs)[0]).detach().numpy()
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("model.safetensors", "inputs.npy")]
        save_file(model.state_dict(), files[0])
        numpy.save(files[1], inputs.numpy())
        lines = subprocess.run([program, *files], check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    worst = abs(numpy.loadtxt(lines) - expected).max()
    print(f"over {STEPS} steps, lstm was within {worst:.1e} of PyTorch, whose outputs reach {abs(expected).max():.1f}")
    sys.exit(0 if worst <= TOLERANCE else 1)


if __name__ == "__main__":
    main(sys.argv[1])
