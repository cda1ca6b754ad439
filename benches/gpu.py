#!/usr/bin/env python3
"""Measures the CUDA backends on this machine's GPU. Usage: gpu.py [speed|races|jobs|block|budget|watching|faults|machine|debugger]...

It needs `gtrace`, nvcc, compute-sanitizer and cuda-gdb on PATH.
"""

import json
import os
import re
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from measuring import commands

PROGRAMS = Path(__file__).resolve().parent.parent / "tests/programs/cuda"
BUILDS = {"G": "-g -G -arch=native", "O3": "-O3 -lineinfo -arch=native", "unlined": "-O3 -arch=compute_80"}
BUILDS["bare"] = "-O3 -gencode arch=compute_90,code=sm_90"


def run(command: str) -> str:
    """What a command prints, on either stream."""
    return subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


def timed(command: str) -> tuple[float, str]:
    start = time.monotonic()
    output = run(command)
    return time.monotonic() - start, output


def number(pattern: str, text: str) -> float:
    found = re.search(pattern, text)
    if not found:
        sys.exit(f"no {pattern} in:\n{text}")
    return float(found[1])


def info() -> dict[str, Any]:
    described: dict[str, Any] = json.loads(run("gtrace info --json"))
    return described


def median(measure: Callable[[], float]) -> float:
    return statistics.median(measure() for _ in range(3))


def kernel_ms(command: str) -> float:
    return number(r"kernel ([\d.]+) ms", run(command))


def record_ms(command: str) -> float:
    run(f"gtrace record --all --launch 2 {command}")
    return 1000 * float(info()["launches"][1]["record_seconds"])


def speed_of(command: str) -> None:
    cold, _ = timed(f"CUDA_CACHE_DISABLE=1 gtrace record --all --launch 2 {command}")
    recorded = median(lambda: record_ms(command))
    warm, _ = timed(f"gtrace record --all --launch 2 {command}")
    trace = info()
    racecheck = kernel_ms(f"compute-sanitizer --tool racecheck {command}")
    memcheck = kernel_ms(f"compute-sanitizer --tool memcheck {command}")
    print(
        f"{command}: record_seconds {recorded:.0f} ms, racecheck {racecheck:.0f} ms, memcheck {memcheck:.1f} ms, "
        f"plain {kernel_ms(command):.2f} ms; {trace['bytes'] / 1e6:.1f} MB, "
        f"{trace['bytes'] / trace['lane_instructions']:.4f} B a lane instruction; "
        f"the whole run {cold:.2f} s with the twin to compile, {warm:.2f} s with it cached"
    )


def speed() -> None:
    for command in ("bench-G matmul 256", "bench-O3 matmul 512", "bench-G collatz 256"):
        speed_of(f"./{command}")


def races() -> None:
    for job in ("./bench-G matmul 256", "./bench-O3 matmul 512"):
        ours = median(lambda: timed(f"gtrace record --all {job} && gtrace check")[0])
        racecheck = median(lambda: timed(f"compute-sanitizer --tool racecheck {job}")[0])
        print(f"{job}, both launches: record and check {ours:.2f} s, racecheck {racecheck:.2f} s")


def jobs() -> None:
    job = "./faults-O3 store 100000"
    plain = median(lambda: number(r"launches ([\d.]+) s", run(job)))
    listed = median(lambda: number(r"launches ([\d.]+) s", run(f"gtrace record --list {job}")))
    print(f"100,000 launches: plain {plain:.3f} s, --list {listed:.3f} s")
    seconds, output = timed(f"gtrace record --last 2 {job}")
    memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000
    print(f"--last 2: {seconds:.1f} s, {info()['bytes']} bytes, no process above {memory:.0f} MB\n{output}")


def block() -> None:
    plain = median(lambda: kernel_ms("./wide-O3"))
    recorded = median(lambda: kernel_ms("gtrace record --block 31234 --snapshot 0 ./wide-O3"))
    print(f"one block of 10 million threads: plain {plain:.3f} ms, recorded {recorded:.3f} ms")


def budget() -> None:
    for job in ("./bench-O3 matmul 4096", "./bench-G collatz 4096", "./wide-O3"):
        (plain, output), (seconds, _) = timed(job), timed(f"gtrace record --snapshot 0 {job}")
        print(f"{job}: plain {plain:.2f} s, {output.splitlines()[-1]}; by default {seconds:.2f} s, {info()['bytes']} bytes")
        print(run("gtrace info"))


def watching() -> None:
    for job in ("./bench-unlined matmul 4096", "./bench-unlined collatz 4096", "./wide-unlined"):
        plain, watched = median(lambda: kernel_ms(job)), median(lambda: kernel_ms(f"gtrace record {job}"))
        left_out = median(lambda: kernel_ms(f"gtrace record --block 0 --snapshot 0 {job.replace('unlined', 'O3')}"))
        print(f"{job}: plain {plain:.3f} ms, watched {watched:.3f} ms, with one block recorded {left_out:.3f} ms")
    job = "./anomalies-unlined late"
    plain, watched = median(lambda: timed(job)[0]), median(lambda: timed(f"gtrace record {job}")[0])
    listed, until = timed(f"gtrace record --list {job}")[0], timed(f"gtrace record --until nan {job}")[0]
    print(f"40,000 small launches: plain {plain:.2f} s, --list {listed:.2f} s, watched {watched:.2f} s, --until {until:.2f} s")


def names_the_lane(job: str, attempt: int) -> bool:
    run(f"gtrace record --all -o {attempt}.gt {job}")
    shown = run(f"gtrace replay {attempt}.gt -batch -ex run -ex 'print $_workitem_global_id[0]'")
    return "received signal" in shown and shown.endswith("= 777\n")


def count_right_lanes(job: str) -> None:
    with ThreadPoolExecutor(8) as pool:
        print(f"{job}: the right lane in {sum(pool.map(names_the_lane, [job] * 50, range(50)))} runs of 50")


def faults() -> None:
    for job in ("./faults-G store", "./faults-O3 load"):
        count_right_lanes(job)


def machine() -> None:
    for job in ("./bench-O3 matmul 512", "--machine-code ./bench-bare matmul 512"):
        recorded, trace = median(lambda: record_ms(job)), info()
        rate = trace["warp_instructions"] / recorded / 1000
        print(f"{job}: record_seconds {recorded:.0f} ms, {trace['bytes'] / 1e6:.1f} MB, {rate:.0f} M warp instructions a second")
    count_right_lanes("--machine-code ./faults-bare load")


def debugger() -> None:
    program, steps = "./sum-G", 60
    clock, statistics_of_api = "shell date +%s.%N", "maintenance print cuda_stats"
    script = ["set cuda collect_stats on", "set cuda break_on_launch application", "run", clock, f"stepi {steps}", clock]
    output = run(shlex.join(["cuda-gdb", "-nx", "-batch", *commands(*script, statistics_of_api), program]))
    start, end = re.findall(r"(?m)^\d+\.\d+$", output)
    microseconds = number(r"single_step_warp +\d+ +(\d+)", output)
    print(f"a step spends {microseconds / 1000:.1f} ms in the debugger API's own single step")
    run(f"gtrace record --backend debugger {program}")
    trace = info()
    rate = trace["warp_instructions"] / trace["launches"][0]["record_seconds"]
    print(f"steps a second: cuda-gdb's stepi {steps / (float(end) - float(start)):.1f}, recording {rate:.1f}")


def main() -> None:
    parts = {part.__name__: part for part in (jobs, speed, races, block, budget, watching, faults, machine, debugger)}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        builds = [
            f"nvcc {flags} {PROGRAMS / name}.cu -o {name}-{build}"
            for name in ("bench", "faults", "wide", "sum", "anomalies")
            for build, flags in BUILDS.items()
        ]
        with ThreadPoolExecutor() as pool:
            print(*pool.map(run, builds), run("nvidia-smi -L"), f"{os.cpu_count()} cores", sep="")
        for name in sys.argv[1:] or parts:
            parts[name]()


if __name__ == "__main__":
    main()
