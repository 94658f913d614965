"""Replacing an output loses no edit, no foreign file, no permission and no link."""

import json
import os
import shutil
import stat
from pathlib import Path

import pytest

import irconv
from irconv.files import staging
from tests.safety.support import snapshot

DIGITS = Path(__file__).parents[2] / "models" / "digits" / "deploy.prototxt"
VERBS = {
    "convert": lambda **more: irconv.convert(DIGITS, output="a.onnx", verify=False, **more),
    "verify": lambda **more: irconv.verify(DIGITS, DIGITS, **more),
    "transplant": lambda **more: irconv.transplant(
        DIGITS, DIGITS, output="a.caffemodel", verify=False, **more
    ),
}


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def convert(output="out", to="torch", **options):
    return irconv.convert(DIGITS, to, output=output, verify=False, force=True, **options)


def names():
    return sorted(path.name for path in Path().iterdir())


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def as_released(folder):
    report = json.loads((folder / "report.json").read_text())
    del report["sha256"]
    (folder / "report.json").write_text(json.dumps(report))


def flip_last_bit(file):
    data, times = file.read_bytes(), file.stat()
    file.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))


def test_an_unedited_folder_is_replaced():
    convert()
    Path("out/__pycache__").mkdir()
    Path("out/__pycache__/model.cpython-311.pyc").touch()
    assert convert(fuse_bn=True).warnings == []
    assert names() == ["out"]


@pytest.mark.parametrize("is_released", [False, True])
@pytest.mark.parametrize("name", ["model.py", "model.safetensors"])
def test_an_edited_folder_is_kept(name, is_released):
    convert()
    fresh = Path("out", name).read_bytes()
    for kept in "out.changed", "out.changed1":
        if is_released:
            as_released(Path("out"))
        flip_last_bit(Path("out", name))
        edited = Path("out", name).read_bytes()
        [warning] = convert().warnings
        assert name in warning and warning.endswith(f"{kept}.")
        assert Path(kept, name).read_bytes() == edited
        assert Path("out", name).read_bytes() == fresh
    assert names() == ["out", "out.changed", "out.changed1"]


def test_a_folder_without_digests_is_replaced_by_its_equal():
    convert()
    as_released(Path("out"))
    convert()
    assert names() == ["out"]


@pytest.mark.parametrize(
    ("verb", "name"),
    [*((verb, "r.json") for verb in VERBS), ("convert", "r.html"), ("verify", "r.html")],
)
def test_a_report_replaces_only_a_report(verb, name):
    report, text = Path(name), '{"version": 1, "files": ["mine"]}'
    report.write_text(text)
    with pytest.raises(irconv.InputError, match="no report of irconv's"):
        VERBS[verb](report=report)
    assert (names(), report.read_text()) == ([name], text)
    if verb == "verify":
        report.unlink()
    VERBS[verb](report=report, **({} if verb == "verify" else {"force": True}))
    for output in Path().glob("a.*"):
        output.unlink()
    report.write_text(report.read_text() + "\n\n")
    VERBS[verb](report=report)
    assert not report.read_text().endswith("\n\n")


def test_a_report_does_not_replace_that_of_a_folder():
    convert()
    with pytest.raises(irconv.InputError, match="part of the model"):
        VERBS["verify"](report="out/report.json")


@pytest.mark.parametrize("verb", ["convert", "transplant"])
def test_an_output_does_not_appear_without_its_report(verb, monkeypatch):
    rename = Path.replace

    def refuse_the_report(origin, destination):
        if destination.name == "r.json":
            raise PermissionError(1, "Operation not permitted")
        return rename(origin, destination)

    monkeypatch.setattr(Path, "replace", refuse_the_report)
    with pytest.raises(irconv.InputError, match=r"r\.json cannot be written"):
        VERBS[verb](report="r.json")
    assert names() == []


def test_force_removes_only_dumps_from_the_dump_folder():
    convert("a.onnx", "onnx", dump_passes="dump", fuse_bn=True)
    shutil.copy("a.onnx", "dump/01-mine.onnx")
    convert("a.onnx", "onnx", dump_passes="dump")
    assert Path("dump/01-mine.onnx").exists()
    assert not list(Path("dump").glob("*fuse*"))


def test_permissions_are_kept():
    modes = {"a.onnx": 0o600, "r.json": 0o640, "out": 0o750, "out/model.safetensors": 0o400}
    for is_first in True, False:
        convert("a.onnx", "onnx", report="r.json")
        convert()
        for path in modes if is_first else ():
            Path(path).chmod(modes[path])
    assert {path: mode(path) for path in modes} == modes


def test_a_replacement_is_private_until_it_has_its_permissions(tmp_path):
    Path("a").touch(0o600)
    with staging.staged(Path("a"), [], force=True) as path:
        path.touch()
        path.with_name("a.data").touch()
        assert mode(next(p for p in path.parents if p.parent == tmp_path)) == 0o700
    assert (mode("a"), mode("a.data")) == (0o600, 0o600)


@pytest.mark.parametrize("to", ["onnx", "torch"])
def test_a_link_is_followed(to):
    Path("link").symlink_to("store/blob")
    convert("link", to)
    before = snapshot(Path("store"))
    convert("link", to, fuse_bn=True)
    assert Path("link").readlink() == Path("store/blob")
    after = snapshot(Path("store"))
    assert after.keys() == before.keys() and after != before


def test_a_loop_of_links_is_refused():
    Path("loop").symlink_to("loop")
    with pytest.raises(irconv.InputError, match="loop"):
        convert("loop")


def test_companions_cannot_follow_a_link_into_another_folder():
    Path("link").symlink_to("store/blob")
    with (
        pytest.raises(irconv.InputError, match="needs other files beside it"),
        staging.staged(Path("link"), [], force=True) as path,
    ):
        path.touch()
        path.with_name("link.data").touch()
    assert names() == ["link"]
