"""joblib's files: a main one, its companions, and the compression of each.

An input is those files with `NEXT` between them. Each is a letter for its codec, then plain bytes.
"""

import bz2
import functools
import gzip
import lzma
import pickle
import zlib

from irconv.files.compression import decompressed
from tests.fuzzing.mutation import mutate_bytes
from tests.fuzzing.pickles import RECORDED, check_weights, mutate_pickle

NEXT = b"<next file>"
CODECS = {
    b"-": bytes,
    b"z": zlib.compress,
    b"g": lambda data: gzip.compress(data[:99], mtime=0) + gzip.compress(data[99:], mtime=0),
    b"b": lambda data: bz2.compress(data, 1),
    b"x": lambda data: lzma.compress(data, preset=0),
    b"l": lambda data: lzma.compress(data, lzma.FORMAT_ALONE, preset=0),
    b"F": lambda data: b"ZF" + hex(len(data)).encode().ljust(19) + zlib.compress(data),
}


@functools.cache
def seeds():
    found = []
    for main in sorted(RECORDED.glob("*.jl")):
        files = [path.read_bytes() for path in sorted(RECORDED.glob(f"{main.name}*"))]
        plain = (bytes(decompressed(memoryview(file))) for file in files)
        found += [NEXT.join(b"-" + file for file in each) for each in (files, plain)]
    # joblib 0.10 and later pickle an array of objects within the pickle.
    wrapper = b"\x80\x02]cjoblib.numpy_pickle\nNumpyArrayWrapper\n)\x81}U\x05dtype"
    wrapper += b"cnumpy\ndtype\nU\x02O8\x85RK\x03U\x01|\x86bsb"
    inner = pickle.loads((RECORDED / "py2-protocol2.pkl").read_bytes(), encoding="latin1")
    return [*dict.fromkeys(found), b"-" + wrapper + pickle.dumps(inner, 2) + b"a."]


def mutate(data, rng):
    """Most of a corpus is refused early, so half of the changes start from a sound file."""
    files = rng.choice([data, rng.choice(seeds())]).split(NEXT)
    at = rng.choice([0, rng.randrange(len(files))])
    codec, content = files[at][:1], files[at][1:]
    if (choice := rng.random()) < 0.1:
        files[at] = rng.choice(list(CODECS)) + content
    elif choice < 0.2:  # so that the compressed bytes get changed as well
        files[at] = b"-" + mutate_bytes(CODECS.get(codec, bytes)(content), rng)
    else:
        files[at] = codec + (mutate_bytes if at else mutate_pickle)(content, rng)
    return NEXT.join(files)


def run(data, folder):
    main, *companions = (CODECS.get(f[:1], bytes)(f[1:]) for f in data.split(NEXT)[:9])
    for number, content in enumerate(companions, 1):
        (folder / f"joblib-0.9.4-plain.jl_{number:02}.npy").write_bytes(content)
        (folder / f"joblib-0.9.4-companions.jl_{number:02}.npy.z").write_bytes(content)
    (folder / "saved.jl").write_bytes(main)
    return check_weights(folder / "saved.jl")
