"""Finds the digits nearest to a few others, with the rows held on chip.

cargo build --release -p search --example search_service
python search.py target/release/examples/libsearch_service.so examples/search/data
"""

import argparse
from pathlib import Path

import numpy as np

import dwell

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("library", type=Path, help="libsearch_service.so")
parser.add_argument("data", type=Path, help="the folder with the digits")
arguments = parser.parse_args()
base, queries = (np.load(arguments.data / f"digits-{part}.npy") for part in ("base", "queries"))

# The chip holds the rows, and a distance for each.
with dwell.load(arguments.library, spare_on_chip=base.nbytes + 4 * len(base)) as index:
    print(f"searching {len(base)} rows on {index.device}")
    index.load(base, len(base))
    for number, query in enumerate(queries[:5]):
        keys = index.nearest(0, 3, query)[:3]
        print(f"query {number}: rows {(keys & 0xFFFFFFFF).tolist()} at distances {(keys >> 32).tolist()}")
