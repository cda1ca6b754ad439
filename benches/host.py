#!/usr/bin/env python3
"""Measures what `record --host` adds to the time and the trace of a small program.

Usage: benches/host.py GTRACE cuda|sycl, with an optimised binary. For sycl, run it under $OPENCL_TOOLS/intel after
sourcing scripts/setup/opencl.sh. A time is that of the whole command, and the median of five.
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from measuring import run

PROGRAMS = Path(__file__).resolve().parent.parent / "tests" / "programs"
BUILDS = {
    "cuda": (["nvcc", "-g", "-G", "-arch=native"], ["cuda/sum.cu", "cuda/timeline.cu"]),
    "sycl": (["icpx", "-fsycl", "-g", "-O0"], ["opencl/timeline.cpp"]),
}


def seconds(*command: str) -> float:
    return statistics.median(run(*command).wall for _ in range(5))


def main(gtrace: str, kind: str) -> None:
    compiler, sources = BUILDS[kind]
    print(f"{'program':24}{'plain s':>9}{'record s':>10}{'KiB':>8}{'--host s':>10}{'KiB':>8}")
    for source in sources:
        run(*compiler, str(PROGRAMS / source), "-o", "app")
        row = f"{source:24}{seconds('./app'):9.2f}"
        for options in ([], ["--host"]):
            row += f"{seconds(gtrace, 'record', *options, './app'):10.2f}{Path('trace.gt').stat().st_size / 1024:8.0f}"
        print(row, flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[2] not in BUILDS:
        sys.exit(__doc__)
    binary = str(Path(sys.argv[1]).resolve())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(binary, sys.argv[2])
