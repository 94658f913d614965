import io

import numpy as np
import pytest

import irconv
from irconv.files import mapped
from irconv.files.text import decode

TEXT = 'name: "café"\nlayer {}\n'


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]
)
def test_text_reads_the_same_however_it_was_saved(encoding, newline):
    assert decode(TEXT.replace("\n", newline).encode(encoding)) == TEXT


@pytest.mark.parametrize("padding", ["", " "])
def test_short_files_and_comments_in_other_code_pages(padding):
    for name in "é" * 150, "卷积层", "слой ✓":
        assert decode((text := f"name = '{name}'{padding}").encode()) == text
    for comment in "# 卷积层的参数\n".encode("gbk"), "# 畳み込み層、\n".encode("shift_jis"):
        assert decode(comment + f"[net]\n{padding}".encode()).endswith(f"\n[net]\n{padding}")


@pytest.mark.parametrize("shape", [(), (0, 3), (100,), (3, 40), (2, 3, 30)])
def test_arrays_are_written_in_c_order_piece_by_piece(monkeypatch, shape):
    monkeypatch.setattr(mapped, "PIECE_BYTES", 64)
    array = np.arange(int(np.prod(shape)), dtype=np.float32).reshape(shape).T
    mapped.write_array(file := io.BytesIO(), array)
    assert file.getvalue() == array.tobytes()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"\x1f\x8b\x08\x00", "gzip archive"),
        (b"\xff" * 64, "none of the formats"),
    ],
)
def test_what_a_download_leaves_is_named(tmp_path, content, message):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(irconv.InputError, match=message):
        irconv.load(tmp_path / "model")
