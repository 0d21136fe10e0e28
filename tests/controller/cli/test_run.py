import json

from commands import sandgate


def test_a_script_saved_on_windows_runs_and_reads_its_input(tmp_path):
    (tmp_path / "a b.py").write_bytes("\ufeffprint(input() + 'é')\r\n".encode())
    done = sandgate("run", "a b.py", "--stdin", "-", "--json", cwd=tmp_path, input="caf")
    result = json.loads(done.stdout)
    assert (done.returncode, result["status"], result["exit_code"]) == (0, "ok", 0)
    assert result["stdout"] == "café\n"
    assert result["cpu_seconds"] > 0 and result["image"].startswith("sha256:")


def test_a_failing_script_exits_with_1_and_cannot_steer_the_terminal(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    (tmp_path / "a.py").write_text(r"import os; os.write(1, b'\x1b[2J\xff\xc3\xa9'); exit(3)")
    done = sandgate("run", tmp_path / "a.py")
    assert (done.returncode, done.stdout) == (1, r"<U+001B>[2J\xff\xe9")
    assert "status 3" in done.stderr


def test_a_missing_file_is_bad_input_and_a_missing_engine_a_platform_fault(tmp_path, monkeypatch):
    assert sandgate("run", tmp_path / "a.py").returncode == 2
    (tmp_path / "a.py").write_text("open('ran', 'w')")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    done = sandgate("run", "a.py", "--json", cwd=tmp_path)
    assert (done.returncode, json.loads(done.stdout)["error"]["exit_code"]) == (3, 3)
    assert not (tmp_path / "ran").exists()
