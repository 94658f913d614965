"""Manifests and folders, up to the list of jobs."""

import shutil
from pathlib import Path

import pytest

import irconv
from irconv import events
from irconv.commands.batch.discovery import find_models
from irconv.commands.batch.manifest import read_manifest

DIGITS = Path(__file__).parents[3] / "models" / "digits"
MANIFEST = """\
version = 1
output = "out"

[defaults]
to = ["onnx", "torch"]
fuse-bn = true

[[models]]
source = "nets/a.onnx"

[[models]]
name = "café/b"
source = 'nets\\a.onnx'
to = "onnx"
fuse_bn = false
input_shape = { x = ["n", 4] }
"""


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_a_manifest(tmp_path, encoding, newline):
    (path := tmp_path / "batch.toml").write_text(MANIFEST, encoding, newline=newline)
    (first, second), output = read_manifest(path)
    source = str(tmp_path / "nets" / "a.onnx")
    assert output == tmp_path / "out"
    assert (first.name, first.targets) == ("a", ("onnx", "torch"))
    assert first.options == {"source": source, "fuse_bn": True}
    assert (second.name, second.targets) == ("café/b", ("onnx",))
    assert second.options == {"source": source, "fuse_bn": False, "input_shape": {"x": ["n", 4]}}


def test_every_fault_is_listed_before_any_work(tmp_path, save):
    save(tmp_path / "a.onnx")
    (tmp_path / "batch.toml").write_text("""
        defaults = { to = "onnx" }
        models = [
            { source = "a.onnx" },
            { source = "a.onnx", name = "A" },
            { source = "absent.onnx" },
            { source = "a.onnx", name = "typo", fusebn = true },
            { source = "a.onnx", name = "type", swap_rb = "yes" },
            { source = "a.onnx", name = "target", to = "paddle" },
            { source = "a.onnx", name = "option", to = "torch", opset = 13 },
            { source = "a.onnx", name = "../up" },
            { name = "empty" },
        ]""")
    with pytest.raises(irconv.InputError) as caught:
        irconv.batch(tmp_path / "batch.toml", output=tmp_path / "out")
    assert str(caught.value).splitlines()[1:] == [
        f"absent: {tmp_path}/absent.onnx does not exist.",
        "typo: `fusebn` is no key here. Did you mean `fuse_bn`?",
        "type: `swap_rb` must be true or false, not 'yes'.",
        f"target: --to paddle is no target. Choose from {', '.join(irconv.registry.backends())}.",
        "option: --opset has no meaning for torch.",
        "model 8: '../up' cannot be a file's name. Set `name`.",
        "empty: it has no `source`.",
        "A: another model has this name.",
    ]
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (f"source = '{'x' * 300}', name = 'b'", "cannot be read: File name too long"),
        (f"source = 'a.onnx', name = '{'é' * 150}'", "cannot be a file's name"),
        (f"source = 'a.onnx', name = '{'d/' * 2000}b'", "cannot be a file's name"),
        ("source = 'a.onnx', name = 'A-torch/b'", "within A-torch, which the batch writes"),
        ("source = 'a.onnx', name = 'irconv-batch.json/b'", "which the batch writes"),
        ('source = "a\\u0000"', "must be a string"),
        ("source = 'a.onnx', input_shape = { x = [true, nan] }", "a table of shapes"),
        ("source = 'a.onnx', fuse_bn = true, fuse-bn = false", "given twice"),
    ],
    ids=["path", "part", "name", "nested", "summary", "NUL", "axis", "twice"],
)
def test_a_model_that_cannot_be_planned(tmp_path, save, table, message):
    save(tmp_path / "a.onnx")
    (tmp_path / "batch.toml").write_text(f"models = [{{ source = 'a.onnx' }}, {{ {table} }}]")
    with pytest.raises(irconv.InputError, match=message):
        irconv.batch(tmp_path / "batch.toml", "torch", output=tmp_path / "out")


def test_the_arguments_of_code_are_no_path(tmp_path):
    arguments = r"""("a//b", "\n")"""
    (tmp_path / "batch.toml").write_text(f"[[models]]\nsource = 'nets\\a.py:Net{arguments}'")
    [model], _ = read_manifest(tmp_path / "batch.toml")
    assert model.options == {"source": f"{tmp_path}/nets/a.py:Net{arguments}"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version = 2", "has version 2"),
        ("[[model]]", "Did you mean `models`"),
        ("[models]", "lists no models"),
        ('source = "C:\\nets\\x.onnx"', "single quotes"),
        ("a = " + "[" * 5000, "nests over 32"),
        ("to = 'onnx'", r"under \[defaults\]"),
        (f"defaults.outputs = {['a'] * 1000}\nmodels = [{'{},' * 4000}]", "defaults written out"),
        (f"defaults.to = {['a'] * 101}\nmodels = [{'{},' * 1000}]", "over 100,000 jobs"),
    ],
    ids=["version", "key", "table", "backslash", "nesting", "option", "defaults", "jobs"],
)
def test_a_manifest_that_is_none(tmp_path, text, message):
    (tmp_path / "batch.toml").write_text(text)
    with pytest.raises(irconv.InputError, match=message):
        irconv.batch(tmp_path / "batch.toml", output=tmp_path / "out")


def test_a_folders_files_are_paired(tmp_path, save):
    shutil.copytree(DIGITS, tmp_path / "digits")
    (snapshots := tmp_path / "run").mkdir()
    for name in "deploy", "train_val":
        shutil.copy(DIGITS / "deploy.prototxt", snapshots / f"{name}.prototxt")
    for name in "iter_1", "iter_2":
        shutil.copy(DIGITS / "digits.caffemodel", snapshots / f"{name}.caffemodel")
    for name in "yolo", "yolo-tiny":
        (tmp_path / f"{name}.cfg").write_text("[net]\nwidth=8\n")
    for name in "yolo", "yolo-tiny_final":
        (tmp_path / f"{name}.weights").write_bytes(bytes(64))
    save(tmp_path / "yolo.onnx")
    save(tmp_path / "out" / "earlier.onnx")
    (tmp_path / "pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "notes.txt").write_text("hello")

    with events.on_warning((warnings := []).append):
        models = find_models(tmp_path, tmp_path / "out")
    assert {m.name: [Path(path).name for path in m.options.values()] for m in models} == {
        "digits/digits": ["deploy.prototxt", "digits.caffemodel"],
        "run/iter_1": ["deploy.prototxt", "iter_1.caffemodel"],
        "run/iter_2": ["deploy.prototxt", "iter_2.caffemodel"],
        "yolo-tiny_final": ["yolo-tiny.cfg", "yolo-tiny_final.weights"],
        "yolo.weights": ["yolo.cfg", "yolo.weights"],
        "yolo.onnx": ["yolo.onnx"],
        "pointer": ["pointer.onnx"],
    }
    assert warnings == [
        f"{snapshots}/train_val.prototxt was passed over: no weights file goes with it."
    ]
