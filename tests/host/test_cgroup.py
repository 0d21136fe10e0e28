import os

import pytest

from sandgate.host import cgroup


def moved(root, own):
    (root / "own").write_text(own)
    (root / "cgroup.procs").write_text(f"1\n77\n{os.getpid()}\n")
    cgroup.leave_root(root, root / "own")
    members = root / cgroup.LEAF / "cgroup.procs"
    return [int(pid) for pid in members.read_text().split()] if members.exists() else []


def test_on_a_host_only_our_own_process_leaves_the_root(tmp_path):
    assert moved(tmp_path, "0::/\n") == [os.getpid()]
    assert (tmp_path / "cgroup.subtree_control").read_text() == "+memory"


def test_a_containers_root_is_emptied_so_that_it_can_pass_limits_down(tmp_path):
    (tmp_path / "memory.max").write_text("max\n")
    assert moved(tmp_path, "0::/\n") == [1, 77, os.getpid()]


@pytest.mark.parametrize("own", ["0::/user.slice/session-1.scope\n", "4:memory:/\n0::/\n"])
def test_nothing_moves_under_systemd_or_cgroup_v1(tmp_path, own):
    assert moved(tmp_path, own) == []
    assert not (tmp_path / "cgroup.subtree_control").exists()
