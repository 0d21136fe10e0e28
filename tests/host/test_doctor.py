def checks(document):
    return {check["name"]: check for check in document["checks"]}


def test_a_ready_host_passes_and_a_policy_without_its_image_gets_the_command(command, tmp_path):
    (tmp_path / "team.toml").write_text('extends = "default"\nimage = "team/absent"\n')
    code, document = command("doctor", SANDGATE_POLICIES=tmp_path, SANDGATE_HOME=tmp_path)
    assert (code, document["ok"]) == (0, True)
    assert checks(document)["sandbox"]["status"] == "ok"
    assert "sandgate image build team/absent -r" in checks(document)["policy team"]["fix"]


def test_every_fault_is_named_with_its_fix_and_no_password(command, tmp_path):
    (tmp_path / "file").touch()
    code, document = command(
        "doctor",
        SANDGATE_HOME=tmp_path / "file" / "home",
        DOCKER_HOST=f"unix://{tmp_path}/none",
        SANDGATE_REDIS_URL=f"unix://:hunter2@{tmp_path}/none",
    )
    faults = {
        name: one["fix"] for name, one in checks(document).items() if one["status"] == "fault"
    }
    assert code == 3
    assert faults.keys() == {"data folder", "engine", "redis"}
    assert "SANDGATE_HOME" in faults["data folder"]
    assert "DOCKER_HOST" in faults["engine"]
    assert "SANDGATE_REDIS_URL" in faults["redis"]
    assert "hunter2" not in str(document)
