"""Compares the costs of a job and of one with ten times the steps. Usage: long_job.py eager|compiled [STEPS].

It needs a GPU, PyTorch and transformers, and `gtrace` on PATH.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import run

PROGRAM = str(Path(__file__).resolve().with_name("gpt2_steps.py"))


def resident_megabytes(process: int) -> float:
    return int(Path(f"/proc/{process}/statm").read_text().split()[1]) * 4096 / 2**20


def record(trace: Path, mode: str, steps: int) -> str:
    """The time of the recording, and the memory of the recorder and of the program as the program prints its result."""
    command = ["gtrace", "record", "-o", str(trace), sys.executable, "-u", PROGRAM, mode, str(steps)]
    start = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as recorder:
        assert recorder.stdout
        program = recorder.stdout.readline().split()[-1]
        sizes = [resident_megabytes(process) for process in (recorder.pid, int(program))]
    return f"{time.monotonic() - start:.0f} s | {sizes[0]:.0f} MB | {sizes[1]:.0f} MB"


def main() -> None:
    mode, most = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 1000
    print("| Steps | Recording | Recorder's memory | Program's memory | Trace | `info launch` | `check` |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.gt")
        for steps in (most // 10, most):
            recorded = record(trace, mode, steps)
            opened, checked = run("gtrace", "replay", str(trace), "-batch", "-ex", "info launch 1"), run("gtrace", "check", str(trace))
            print(f"| {steps} | {recorded} | {trace.stat().st_size / 2**20:.1f} MiB | {opened.wall:.2f} s | {checked.wall:.2f} s |")


if __name__ == "__main__":
    main()
