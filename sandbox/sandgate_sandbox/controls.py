"""Every control on a container, in one place. A policy sets the sizes; it can lift none of them."""

import math
from typing import Any

from sandgate_sandbox import seccomp
from sandgate_sandbox.guest.layout import LINK
from sandgate_sandbox.policy import Policy

LABEL = "sandgate.owner"
LINK_MIB = 512  # bounds an agent's files
_MIB = 1 << 20
_CANDIDATE, _JUDGE = 65534, 65533
_FEWEST_PROCESSES = 16  # the runtime needs some threads to start a container
_GVISOR_THREADS = 256  # its kernel's own threads count against the container

# Reads the guest's modules from standard input, so that any image with Python will do.
_BOOT = """
import json, os, sys
del sys.path[0]
text = b""
while not text.endswith(b"\\n"):
    text += os.read(0, 1 << 20) or sys.exit()
if sys.version_info < (3, 10):
    sys.exit("the image needs Python 3.10 or later")
sources, settings = json.loads(text)
for name, source in sources.items():
    module = sys.modules[name] = type(sys)(name)
    module.__path__ = []
    exec(compile(source, name, "exec"), vars(module))
del text, sources, source
module.main(settings)
"""


def candidate_config(policy: Policy, image: str, owner: str, judge_id: str) -> dict[str, Any]:
    config = _config(policy, image, owner, _CANDIDATE)
    config["HostConfig"] |= {"Runtime": policy.runtime, "VolumesFrom": [f"{judge_id}:ro"]}
    if policy.runtime != "runc":
        config["HostConfig"]["PidsLimit"] += _GVISOR_THREADS
    return config


def judge_config(policy: Policy, image: str, owner: str) -> dict[str, Any]:
    config = _config(policy, image, owner, _JUDGE)
    memory = (policy.limits.memory_mib + LINK_MIB) * _MIB
    options = f"size={LINK_MIB}m,uid={_JUDGE},gid={_JUDGE},mode=0755,noexec,nosuid,nodev"
    driver = {"Name": "local", "Options": {"type": "tmpfs", "device": "tmpfs", "o": options}}
    volume = {"NoCopy": True, "Labels": {LABEL: owner}, "DriverConfig": driver}
    config["HostConfig"] |= {
        "Mounts": [{"Type": "volume", "Target": LINK, "VolumeOptions": volume}],
        "Memory": memory,
        "MemorySwap": memory,
        "Tmpfs": {"/tmp": _scratch(policy.limits.scratch_mib + LINK_MIB)},
    }
    return config


def _scratch(mib: int) -> str:
    return f"size={mib}m,nr_inodes={1024 + 256 * mib},mode=1777,noexec,nosuid,nodev"


def _config(policy: Policy, image: str, owner: str, user: int) -> dict[str, Any]:
    limits = policy.limits
    threads = math.ceil(limits.cores)
    return {
        "Image": image,
        "Labels": {LABEL: owner},
        "Entrypoint": ["python3", "-s", "-B", "-c", _BOOT],
        "Cmd": [],
        "Healthcheck": {"Test": ["NONE"]},
        "WorkingDir": "/tmp",
        "Hostname": "sandbox",
        # 1. No network.
        "NetworkDisabled": True,
        # 2. Not root.
        "User": f"{user}:{user}",
        # 3. Nothing of the host's environment.
        "Env": [
            "HOME=/tmp",
            "PYTHONUTF8=1",
            "PYTHONHASHSEED=0",
            f"OMP_NUM_THREADS={threads}",
            f"OPENBLAS_NUM_THREADS={threads}",
        ],
        # 4. It ends with its worker: input closes, process 1 exits, the engine removes it.
        "OpenStdin": True,
        "StdinOnce": True,
        "AttachStdin": True,
        "HostConfig": {
            "AutoRemove": True,
            "Init": False,
            "LogConfig": {"Type": "none"},
            "NetworkMode": "none",
            "IpcMode": "private",
            # 5. A read-only root, no host path, and bounded scratch.
            "ReadonlyRootfs": True,
            "Tmpfs": {"/tmp": _scratch(limits.scratch_mib)},
            "ShmSize": limits.scratch_mib * _MIB,
            # 6. No capabilities, no new privileges, and only the policy's system calls.
            "CapDrop": ["ALL"],
            "SecurityOpt": [
                "no-new-privileges",
                f"seccomp={seccomp.profile(policy.syscalls.allowed)}",
            ],
            # 7. Bounded CPU, memory without swap, processes and files. The supervisor bounds CPU
            #    time and output, and the judge bounds wall time and messages.
            "CpuPeriod": 100_000,
            "CpuQuota": round(limits.cores * 100_000),
            "Memory": limits.memory_mib * _MIB,
            "MemorySwap": limits.memory_mib * _MIB,
            "PidsLimit": max(limits.processes + 1, _FEWEST_PROCESSES),
            "Ulimits": [
                {"Name": "nofile", "Soft": limits.open_files, "Hard": limits.open_files},
                {"Name": "core", "Soft": 0, "Hard": 0},
            ],
        },
    }
