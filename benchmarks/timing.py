"""What the benchmarks share: samples, clocks, and medians with their spread."""

import itertools
import json
import statistics
import subprocess
import time
from pathlib import Path

import psutil
from human_eval.data import read_problems

LANES = 2
PROBLEMS = read_problems()
_serial = itertools.count()


def sample(problem, task=None, wrong=False):
    """A reference solution, made unlike every other so that nothing can be cached."""
    body = "    return NotImplemented\n" if wrong else problem["canonical_solution"]
    return {"task_id": task or problem["task_id"], "completion": f"{body}\n_n = {next(_serial)}\n"}


def samples(count):
    return map(sample, itertools.islice(itertools.cycle(PROBLEMS.values()), count))


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def write(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)
    return folder


def seconds(function, *args, **kwargs):
    started = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - started


def command(arguments, expect=0):
    """Run a command to its end. Return its seconds and output."""
    started = time.perf_counter()
    done = subprocess.run(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert done.returncode == expect, (arguments, done.returncode, done.stdout)
    return time.perf_counter() - started, done.stdout


def peak_mb(arguments):
    """Sampled, since the peak that the kernel reports at exit includes the parent's size."""
    peak = 0
    with psutil.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        while child.poll() is None:
            peak = max(peak, child.memory_info().rss)
            time.sleep(0.02)
        assert child.wait() == 0, arguments
    return peak / 1e6


def spread(values):
    figures = {"median": statistics.median(values), "min": min(values), "max": max(values)}
    return {name: float(f"{value:.4g}") for name, value in figures.items()}
