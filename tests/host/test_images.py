import uuid
import zipfile

import docker
import pytest

from sandgate.host import images
from sandgate_sandbox.engine import connect
from sandgate_sandbox.errors import BadInput


@pytest.fixture
def engine():
    with connect() as engine:
        yield engine


@pytest.fixture
def name(engine):
    name = f"sandgate-test/{uuid.uuid4().hex}"
    yield name
    if images.inspect(engine, name):
        engine.remove_image(name, force=True)


def python_in(engine, image, source):
    client = docker.DockerClient.__new__(docker.DockerClient)
    client.api = engine
    options = {"remove": True, "read_only": True, "network_mode": "none"}
    return client.containers.run(image, ["python3", "-c", source], **options).decode().strip()


def write_wheel(folder, version):
    info = f"greeting-{version}.dist-info"
    files = {
        "greeting.py": f"VERSION = {version}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: greeting\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(folder / f"greeting-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)


@pytest.mark.parametrize(
    ("image", "modules"),
    [
        ("sandgate/default", "asyncio, decimal, json, multiprocessing, sqlite3, unittest"),
        ("sandgate/numeric", "gymnasium, numpy, scipy.optimize"),
        ("sandgate/pytest", "pytest"),
    ],
)
def test_no_module_is_compiled_at_run_time(engine, image, modules):
    built = images.build(engine, image)
    source = f"""
import importlib.machinery as machinery, os
def refuse(self, data, path, **_): raise SystemExit(f"compiles {{path}}")
machinery.SourceFileLoader.source_to_code = refuse
import {modules}
print(os.getuid())"""
    assert python_in(engine, image, source) == "65534"
    assert not images.inspect(engine, image)["Config"].get("Volumes")
    assert images.build(engine, image) == built


def test_a_users_image_is_rebuilt_when_its_packages_change_and_only_then(engine, name, tmp_path):
    folder = tmp_path / "my wheels é"
    folder.mkdir()
    write_wheel(folder, 1)
    write_wheel(folder, 2)
    requirements, included = folder / "requirements.txt", folder / "more.txt"
    requirements.write_text("--no-index\n--find-links .\n-r more.txt\n")
    included.write_text("greeting==1\n")
    first = images.build_with_packages(engine, name, requirements)
    included.write_bytes(b"\xef\xbb\xbf# same packages\r\n\r\ngreeting==1")
    assert images.build_with_packages(engine, name, requirements) == first
    included.write_text("greeting==2\n")
    assert images.build_with_packages(engine, name, requirements) != first
    engine.remove_image(first)
    assert python_in(engine, name, "import greeting; print(greeting.VERSION)") == "2"


@pytest.mark.parametrize("flag", ["", "-e "])
def test_a_source_package_does_not_get_to_run_on_the_host(engine, name, tmp_path, flag):
    (tmp_path / "source").mkdir()
    (tmp_path / "source" / "backend.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "source" / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (tmp_path / "requirements.txt").write_text(f"--no-index\n{flag}{tmp_path / 'source'}\n")
    with pytest.raises(BadInput, match=r"requirements\.txt"):
        images.build_with_packages(engine, name, tmp_path / "requirements.txt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["numerc"], "did you mean 'numeric'?"),
        (["default", "-r", __file__], "give one new name"),
        (["My Image", "-r", __file__], "is not an image name"),
    ],
)
def test_a_wrong_image_name_is_explained(command, arguments, message):
    code, document = command("image", "build", *arguments)
    assert code == 2
    assert message in document["error"]["message"]
