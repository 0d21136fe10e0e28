"""Makes cgroup v2 usable for a private engine where no systemd has arranged it."""

import os
from contextlib import suppress
from pathlib import Path

LEAF = "sandgate-init"


def leave_root(root: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")) -> None:
    """Move into a child of the root cgroup. It sets no limit, and those above it still apply.

    dockerd learns from its own cgroup whether swap can be limited, and a host's root shows no
    limit. A container's root does, but passes none down while any process is left in it.
    If this fails, the engine refuses to run containers, and `doctor` names what is lacking.
    """
    if own.read_text() != "0::/\n":
        return
    in_container = (root / "memory.max").exists()
    with suppress(OSError):
        (root / LEAF).mkdir(exist_ok=True)
        for pid in (root / "cgroup.procs").read_text().split() if in_container else [os.getpid()]:
            with suppress(ProcessLookupError), (root / LEAF / "cgroup.procs").open("a") as members:
                members.write(f"{pid}\n")
        (root / "cgroup.subtree_control").write_text("+memory")
