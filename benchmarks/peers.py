"""Judges HumanEval samples with another tool, on two lanes: `peers.py NAME SAMPLES PROBLEMS`.

It runs in an environment of its own (`peers.txt`), and prints how many passed and in what time.
The clock starts once a pool or warm container is up. Each tool gets its fastest settings: no
limits that it can do without, and Python without `site`.
"""

import contextlib
import gzip
import json
import os
import queue
import sys
import time
from concurrent.futures import ThreadPoolExecutor

LANES = 2
IMAGE = "sandgate/default"
PYTHON = ["/usr/bin/python3", "-I", "-S", "-c"]
READABLE = [path for path in ("/usr", "/lib", "/lib64", "/etc", "/dev") if os.path.exists(path)]
HARDENED = {
    "network_disabled": True,
    "read_only": True,
    "cap_drop": ["ALL"],
    "security_opt": ["no-new-privileges"],
    "mem_limit": "512m",
    "pids_limit": 128,
    "log_config": {"type": "none"},
}


def each(judge):
    def judge_all(programs):
        with ThreadPoolExecutor(LANES) as pool:
            return sum(pool.map(judge, programs))

    return judge_all


@contextlib.contextmanager
def sandlock():
    from sandlock import Sandbox

    yield each(lambda code: Sandbox(fs_readable=READABLE).run([*PYTHON, code], timeout=3).success)


@contextlib.contextmanager
def sandlock_fork():
    """Clones of one warm process. This mode has no time limit, and the sample reports on itself."""
    from sandlock import Sandbox

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:LANES])  # clones all run at once

    def judge_all(programs):
        def work(number):
            exec(programs[number], {})
            print("passed")

        def warm():
            exec("import collections, copy, hashlib, math, random, re, string, typing")

        readable = [*READABLE, sys.base_prefix]
        box = Sandbox(fs_readable=readable, init_fn=warm, work_fn=work)
        count = ["/usr/bin/grep", "-c", "passed"]
        return int(Sandbox(fs_readable=READABLE).reduce(count, box.fork(len(programs))).stdout)

    # Each clone holds a pipe open, so they go in groups.
    yield lambda all_: sum(judge_all(all_[at : at + 164]) for at in range(0, len(all_), 164))


@contextlib.contextmanager
def llm_sandbox():
    from llm_sandbox import SandboxSession
    from llm_sandbox.pool import PoolConfig, create_pool_manager

    pool = create_pool_manager(
        backend="docker",
        config=PoolConfig(max_pool_size=LANES, min_pool_size=LANES, enable_prewarming=True),
        lang="python",
        image=IMAGE,
        keep_template=True,
        skip_environment_setup=True,
        runtime_configs={"network_mode": "none", "user": "root", "command": "sh"},
    )

    def judge(code):
        with SandboxSession(lang="python", pool=pool) as session:
            return session.run(code).exit_code == 0

    try:
        # Its set-up makes this environment with pip, which needs a network.
        venv = "/sandbox/.sandbox-venv/bin"
        link = f"mkdir -p {venv} && ln -s $(command -v python3) {venv}/python"
        held = [pool.acquire() for _ in range(LANES)]
        for entry in held:
            entry.container.exec_run(["sh", "-c", link])
            pool.release(entry)
        yield each(judge)
    finally:
        pool.close()


@contextlib.contextmanager
def docker_exec():
    import docker

    client, idle = docker.from_env(), queue.SimpleQueue()

    def judge(code):
        container = idle.get()
        try:
            return container.exec_run(["python3", *PYTHON[1:], code]).exit_code == 0
        finally:
            idle.put(container)

    with contextlib.ExitStack() as stack:
        for _ in range(LANES):
            container = client.containers.run(IMAGE, "sleep 3600", detach=True, **HARDENED)
            stack.callback(container.remove, force=True)
            idle.put(container)
        yield each(judge)


def in_fresh_container(client, command):
    container = client.containers.create(IMAGE, command, **HARDENED)
    try:
        container.start()
        return container.wait()["StatusCode"] == 0
    finally:
        container.remove(force=True)


@contextlib.contextmanager
def fresh_container():
    import docker

    client = docker.from_env()
    yield each(lambda code: in_fresh_container(client, ["python3", *PYTHON[1:], code]))


def main(name, samples_file, problems_file):
    with gzip.open(problems_file) as lines:
        problems = {problem["task_id"]: problem for problem in map(json.loads, lines)}
    with open(samples_file) as lines:
        whole = "{prompt}{completion}\n{test}\ncheck({entry_point})"
        programs = [whole.format_map(problems[s["task_id"]] | s) for s in map(json.loads, lines)]
    with globals()[name]() as judge_all:
        started = time.perf_counter()
        passed = judge_all(programs)
        print(json.dumps({"passed": passed, "seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main(*sys.argv[1:])
