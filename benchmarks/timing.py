"""What the benchmarks share: samples, clocks, and medians with their spread."""

import itertools
import json
import os
import statistics
import subprocess
import time
from pathlib import Path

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
    """Run a command to its end. Return its seconds, output, and peak MB (never below our own)."""
    started = time.perf_counter()
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    assert child.returncode == expect, (arguments, child.returncode, output)
    return time.perf_counter() - started, output, usage.ru_maxrss / 1024


def spread(values):
    figures = {"median": statistics.median(values), "min": min(values), "max": max(values)}
    return {name: float(f"{value:.4g}") for name, value in figures.items()}
