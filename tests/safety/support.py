import zipfile

import pytest

import irconv
from tests.frontends.weights.test_containers import arrays_of


def refusal(path, **options):
    with pytest.raises(irconv.InputError) as caught:
        arrays_of(irconv.load(path, **options))
    return str(caught.value)


def written(folder, data):
    (folder / "saved.pkl").write_bytes(data)
    return folder / "saved.pkl"


def zipped(path, members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def checkpoint(folder, pickle, storage=bytes(16)):
    """As `torch.save` writes one."""
    return zipped(folder / "saved.pth", {"a/data.pkl": pickle, "a/data/0": storage})


def tensor(shape, strides, offset=0):
    """The opcodes of a tensor of floats on the storage of `checkpoint`."""
    sizes = ("(" + "".join(f"L{n}L\n" for n in each) + "t" for each in (shape, strides))
    storage = "(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI4\ntQ"
    return f"ctorch._utils\n_rebuild_tensor\n({storage}L{offset}L\n{''.join(sizes)}tR".encode()


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
