"""A small file that asks for much is refused, within caps on memory and time, by a named limit."""

import functools
import gzip
import math
import pickle
import re
import zipfile
import zlib
from pathlib import Path

import flatbuffers
import h5py
import numpy as np
import onnx
import pytest

import irconv
from irconv import limits
from irconv.checking.samples import dry_run, search, sizes
from irconv.files import pickles, text
from irconv.frontends.detectron.cfg import MAX_CHARACTERS
from irconv.frontends.tflite import file as tflite
from irconv.graph import allowance
from irconv.graph.build import Builder, new_model
from irconv.passes.fold import constants, fold_constants
from irconv.runtime import sessions
from tests.frontends.tflite.nets import Net
from tests.frontends.weights.arrays import ramp
from tests.frontends.weights.test_containers import pickled
from tests.safety.support import checkpoint, refusal, tensor, written, zipped
from tests.safety.test_folders import HDF5_KINDS, hdf5_model, keep_apart
from tests.support.caps import capped_command, capped_python, capped_refusal
from tests.support.graphs import parse

PAGE = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
TOO_MUCH = limits.ALWAYS_ALLOWED_BYTES + 1
BOMBS = {}


def test_the_page_has_the_figures_of_the_code():
    rows = re.findall(r"^\| ([a-z ]+) \| (\d.*?) \|", PAGE, re.MULTILINE)
    figures = {
        name: [int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", value)]
        for name, value in rows
    }
    assert figures == {
        "text": [text.MAX_BYTES >> 20],
        "nesting": [limits.MAX_DEPTH],
        "nodes": [limits.MAX_NODES],
        "unrolling": [limits.MAX_UNROLLED],
        "unpacked size": [limits.ALWAYS_ALLOWED_BYTES >> 20, limits.MAX_RATIO],
        "arrays": [limits.MAX_ARRAYS],
        "items": [limits.MAX_ITEMS],
        "names": [limits.MAX_NAME_LENGTH],
        "axes": [limits.MAX_RANK],
        "pickles": [pickles.MAX_STEPS],
        "computed constants": [allowance.MAX_ELEMENTS],
        "tables": [tflite._MAX_TABLES, tflite._MAX_GROWTH],
        "samples": [sizes.MAX_ELEMENTS],
        "the search for a sample": [search._SECONDS, search._MAX_FAILURES],
        "further samples": [
            search._MAX_FURTHER,
            *(2, math.log2(dry_run._MOST_MULTIPLY_ADDS)),
            *(2, math.log2(dry_run._MOST_ELEMENTS)),
        ],
        "memory for one run": [sessions.LEAST_MEMORY >> 30, sessions.MEMORY_PER_BYTE],
        "time for one run": [
            sessions.LEAST_SECONDS,
            sessions.SECONDS_PER_MB,
            sessions.MOST_SECONDS,
        ],
    }
    assert f"cfg has at most {MAX_CHARACTERS >> 20} MB" in PAGE
    budgets = "time for one run", "the search for a sample", "further samples"
    assert figures.keys() == {*BOMBS.values(), *budgets}


def past(limit):
    """Marks a function that writes a source past that limit, and returns it, perhaps with flags."""

    def mark(write):
        BOMBS[write] = limit
        return write

    return mark


def saved(folder, model):
    (folder / "a.onnx").write_bytes(model.SerializeToString())
    return folder / "a.onnx"


def deflated(path, zeros, **members):
    """A zip file, of which the member `zeros` is too large."""
    with zipfile.ZipFile(zipped(path, members), "a", zipfile.ZIP_DEFLATED, compresslevel=1) as zip:
        zip.writestr(zeros, bytes(TOO_MUCH))
    return path


@past("tables")
def tensors_that_share_a_name(folder):
    class Sharing(flatbuffers.Builder):
        CreateString = functools.cache(flatbuffers.Builder.CreateString)

    net, builder = Net(), Sharing()
    for _ in range(100):
        net.tensor(name="x" * 100_000)
    builder.Finish(net.model.Pack(builder), b"TFL3")
    (folder / "a.tflite").write_bytes(builder.Output())
    return folder / "a.tflite"


@past("text")
def long_json(folder):
    with (folder / "a.json").open("w") as file:
        file.write('{"class_name": "Sequential", "layers": [')
        file.truncate(text.MAX_BYTES + 1)
    return folder / "a.json"


@past("text")
def long_cfg(folder):
    pickled(folder, {"blobs": {"fpn_w": ramp(2)}})
    with (folder / "a.yaml").open("w") as file:
        file.write("MODEL:\n  CONV_BODY: body\n")
        file.truncate(text.MAX_BYTES + 1)
    return folder / "a.yaml"


@past("text")
def long_index(folder):
    with (folder / "a.safetensors").open("wb") as file:
        file.write((text.MAX_BYTES + 1).to_bytes(8, "little") + b'{"')
        file.truncate(text.MAX_BYTES + 9)
    return folder / "a.safetensors"


@past("nesting")
def list_within_itself(folder):
    return written(folder, b"\x80\x02]q\x00h\x00a.")


@past("nesting")
def checkpoint_within_itself(folder):
    return checkpoint(folder, b"}q\x00Vmodel\nh\x00s.")


@past("nesting")
def deep_groups(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        file["a/" * 40 + "W"] = ramp(2)
    return folder / "a.h5", "--from", "chainer"


def with_functions(folder, bodies, call="y = my.F0(x)", attributes=""):
    model = parse(f"(float[2] x) => (float[2] y) {{ {call} }}")
    model.opset_import.add(domain="my", version=1)
    for index, body in enumerate(bodies):
        header = f'<domain: "my", opset_import: ["": 21, "my": 1]> F{index} {attributes}'
        body = body.replace("NEXT", f"my.F{index + 1}")
        model.functions.append(onnx.parser.parse_function(f"{header} (x) => (y) {{ {body} }}"))
    return saved(folder, model)


@past("nesting")
def function_that_calls_itself(folder):
    return with_functions(folder, ["y = my.F0(x)"])


@past("nodes")
def functions_that_double(folder):
    return with_functions(folder, [*["h = NEXT(x)  y = NEXT(h)"] * 30, "y = Neg(x)"])


@past("nodes")
def graph_attributes_that_double(folder):
    twice = "If<then_branch: graph = @g, else_branch: graph = @g>(x)"
    graph = "g () => (r) { r = Neg(x) }"
    for _ in range(12):  # F0 uses its attribute four times
        graph = f"g () => (r) {{ r = my.F0<g = {graph}>(x) }}"
    return with_functions(
        folder, [f"h = {twice}  y = {twice}"], f"y = my.F0<g = {graph}>(x)", "<g>"
    )


@past("nodes")
def many_nodes(folder):
    node = onnx.ModelProto(graph={"node": [{"op_type": "Neg"}] * 1000}).SerializeToString()
    path = saved(folder, parse("(float[2] x) => (float[2] y) { y = Neg(x) }"))
    path.write_bytes(path.read_bytes() + node * (limits.MAX_NODES // 1000))
    return path


@past("unrolling")
def wide_dilated_pool(folder):
    pool = "AveragePool<kernel_shape = [30000, 30000], dilations = [2, 2]>"
    graph = f"(float[1,1,H,W] x) => (y) {{ y = {pool}(x) }}"
    return saved(folder, parse(graph)), "--to", "torch"


@past("unpacked size")
def constant_in_a_function_that_is_called_often(folder):
    constant = f"c = Constant<value_floats = [{'1.5, ' * 10_000}1.5]>()  y = Add(x, c)"
    return with_functions(folder, [*["h = NEXT(x)  y = NEXT(h)"] * 16, constant])


@past("unpacked size")
def sparse_initializer(folder):
    model = parse("(float[1] x) => (y) { y = Add(x, w) }")
    parts = onnx.numpy_helper.from_array(ramp(1), "w"), onnx.numpy_helper.from_array(np.arange(1))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2**40]))
    return saved(folder, model)


@past("unpacked size")
def tensors_on_the_same_external_bytes(folder):
    model = parse("(float[1] x) => (y) { y = Add(x, w0) }")
    np.ones(2**18, np.float32).tofile(folder / "data")
    for index in range(300):
        weight = model.graph.initializer.add(name=f"w{index}", dims=[2**18], data_type=1)
        keep_apart(weight, "./" * index + "data")
    return saved(folder, model)


@past("unpacked size")
def compressed_pickle(folder):
    start = b"\x80\x04]\x8e" + (2**40).to_bytes(8, "little")
    return written(folder, gzip.compress(start) + gzip.compress(bytes(2**24)) * 200)


@past("unpacked size")
def compressed_companions(folder):
    wrapper = "cjoblib.numpy_pickle\nZNDArrayWrapper\n(tR(dVfilename\nV{}.z\nsVstate\n"
    wrapper += "((I1\ntcnumpy\ndtype\n(Vf4\ntR(I3\nV<\ntbI00\ntsb"
    data = zlib.compress(bytes(2**25))
    for index in range(100):
        (folder / f"{index}.z").write_bytes(data)
    return written(folder, f"({''.join(map(wrapper.format, range(100)))}l.".encode())


@past("unpacked size")
def one_array_many_times(folder):
    return pickled(folder, [ramp(2**16)] * 2000)


@past("unpacked size")
def tensor_of_stride_0(folder):
    return checkpoint(folder, b"}Vw\n" + tensor([2**40], [0]) + b"s.")


@past("unpacked size")
def compressed_sample(folder):
    source = saved(folder, parse("(float[2] x) => (float[2] y) { y = Neg(x) }"))
    return source, "--sample", deflated(folder / "a.npz", "x.npy")


@past("unpacked size")
def compressed_checkpoint(folder):
    return deflated(folder / "a.pth", "a/data.pkl")


@past("unpacked size")
def compressed_keras_archive(folder):
    members = {"config.json": "{}", "metadata.json": "{}"}
    return deflated(folder / "a.keras", "model.weights.h5", **members)


@past("unpacked size")
def chunks_of_one_element(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("fc/W", [4000, 4000], "f4", chunks=(1, 1))
    return folder / "a.h5"


@past("arrays")
def many_arrays(folder):
    return pickled(folder, [[ramp(1)] * 400] * 400)


@past("arrays")
def many_state_dicts(folder):
    return checkpoint(folder, b"(}Vw\n" + tensor([1], [1]) + b"s" + b"2" * 200_000 + b"l.")


@past("items")
def lists_that_double(folder):
    return pickled(folder, [[[[None] * 1000] * 1000] * 1000])


@past("names")
def long_name(folder):
    return pickled(folder, {"a" * 600: {"b" * 600: ramp(1)}})


@past("axes")
def many_axes(folder):
    return pickled(folder, [np.zeros([1] * 33)])


@past("pickles")
def many_instructions(folder):
    return written(folder, gzip.compress(b"\x80\x02]" + b"\x80\x02" * 10**7)), "--from", "theano"


@past("pickles")
def one_text_copied_often(folder):
    long_text = b"X" + (10**6).to_bytes(4, "little") + bytes(10**6)
    encode = b"\x80\x02c_codecs\nencode\nq\x00" + long_text + b"U\x06latin1\x86q\x01"
    return written(folder, encode + b"h\x00h\x01R" * 10_000 + b".")


@past("computed constants")
def prior_boxes(folder):
    (folder / "a.prototxt").write_text(
        'input: "x" input_shape { dim: 1 dim: 1 dim: 30000 dim: 30000 } layer { name: "p" '
        'type: "PriorBox" bottom: "x" bottom: "x" top: "y" prior_box_param { min_size: 9 } }'
    )
    return folder / "a.prototxt"


@past("computed constants")
def one_count_far_out(folder):
    counts = f"""TfIdfVectorizer<mode = "TF", min_gram_length = 1, max_gram_length = 1,
        max_skip_count = 0, ngram_counts = [0], ngram_indexes = [{2**40}], pool_int64s = [5]>"""
    return saved(folder, parse(f"(int64[9] x) => (y) {{ y = {counts}(x) }}")), "--to", "torch"


@past("samples")
def huge_input(folder):
    return saved(folder, parse("(float[1000000,1000000] x) => (y) { y = Neg(x) }"))


@past("memory for one run")
def huge_constant(folder):
    graph = "(float[1] x) => (y) { c = ConstantOfShape(s)  h = Add(x, c)  y = ReduceSum(h) }"
    return saved(folder, parse(graph, s=np.array([2**20, 2**20])))


@pytest.mark.parametrize("write", BOMBS, ids=lambda write: write.__name__)
def test_a_file_past_a_limit(write, tmp_path):
    words = write(tmp_path)
    words = words if isinstance(words, tuple) else [words]
    message = capped_refusal("convert", *words, "-o", tmp_path / "out.onnx", megabytes=1000)
    assert f"limit on {BOMBS[write]}:" in message


@pytest.mark.parametrize("kind", HDF5_KINDS)
def test_an_hdf5_dataset_that_was_never_written(kind, tmp_path):
    source = hdf5_model(tmp_path, kind, lambda f, name: f.create_dataset(name, [2**20] * 2, "f4"))
    assert "limit on unpacked size:" in refusal(**source)


def test_members_are_counted_before_they_are_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ARRAYS", 10)
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 10)
    np.savez(tmp_path / "a.npz", *ramp(11))
    monkeypatch.setattr(zipfile.ZipFile, "namelist", lambda _: pytest.fail("they were listed"))
    with pytest.raises(limits.LimitError, match=r"a\.npz: Past the limit on arrays"):
        irconv.load(tmp_path / "a.npz")


def test_an_hdf5_file_of_too_many_arrays(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ARRAYS", 10)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({f"array{index}": ramp(1) for index in range(11)})
    with pytest.raises(limits.LimitError, match=r"a\.h5: Past the limit on arrays"):
        irconv.load(tmp_path / "a.h5")


def test_an_endless_loop(tmp_path):
    body = (
        "body (int64 i, bool c, float[1] a) => (bool d, float[1] b) { d = Identity(c) b = Neg(a) }"
    )
    graph = f'(float[1] x) => (float[1] y) {{ y = Loop<body = {body}>("", go, x) }}'
    source = saved(tmp_path, parse(graph, go=np.array(True)))
    code = "from irconv import cli; import irconv.runtime.sessions as r; r.LEAST_SECONDS = 1"
    done = capped_python("-c", f"{code}; cli.main()", "convert", source, "-o", tmp_path / "b.onnx")
    assert done.returncode == 2 and "limit on time for one run:" in done.stderr


@pytest.mark.parametrize(
    "body",
    [
        "c = ConstantOfShape(s)",
        "c = Expand(one, s)",
        "c = Tile(one, s)",
        "c = Range(zero, far, step)",
        "c = Pad(one, pads)",
        "a = Expand(one, column)  b = Transpose(a)  c = MatMul(a, b)",
    ],
)
def test_a_huge_constant_is_not_folded(body, tmp_path):
    numbers = {"zero": np.float32(0), "far": np.float32(1e12), "step": np.float32(1)}
    shapes = {"s": [2**20, 2**20], "column": [200_000, 1], "pads": [0, 0, 2**20, 2**20]}
    graph = f"(float[1] x) => (y) {{ {body}  y = Add(x, c) }}"
    source = saved(tmp_path, parse(graph, one=np.ones((1, 1), np.float32), **numbers, **shapes))
    done = capped_command("convert", source, "-o", tmp_path / "b.onnx", "--no-verify")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "b.onnx").stat().st_size < 2**21


def test_many_large_constants_are_not_all_folded(monkeypatch):
    monkeypatch.setattr(constants, "MAX_TOTAL", 2500)
    b = Builder(new_model("net", "a test"))
    fills = [b.ConstantOfShape([1000], value=np.float32([n])) for n in range(5)]
    b.output(b.Sum(b.input("x", [1000]), *fills), "y")
    fold_constants(b.model)
    assert [node.op_type for node in b.graph] == ["ConstantOfShape"] * 3 + ["Sum"]


def test_the_tables_of_a_huge_resize_are_left_to_the_model(tmp_path):
    resize = 'Resize<mode = "cubic", coordinate_transformation_mode = "asymmetric">(x, "", "", s)'
    graph = f"(float[1,1,4,4] x) => (y) {{ y = {resize} }}"
    source = saved(tmp_path, parse(graph, s=[1, 1, 2**29, 2**29]))
    done = capped_command("convert", source, "--to", "torch", "-o", tmp_path / "b", "--no-verify")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "b" / "model.safetensors").stat().st_size < 2**20


def test_yaml_aliases_are_not_expanded(tmp_path):
    lists = "".join(f"A{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60))
    cfg = f"A0: &a0 [x]\n{lists}MODEL: {{CONV_BODY: *a60}}"
    source = written(tmp_path, pickle.dumps({"blobs": {"fpn_w": ramp(2)}, "cfg": cfg}))
    assert "should be a value or a list" in capped_refusal("inspect", source)


@pytest.mark.parametrize("data", [{"raw_data": bytes(8)}, {"float_data": [1, 2]}])
def test_a_tensor_must_fill_its_shape(data, tmp_path):
    model = parse("(float[1] x) => (y) { y = Add(x, w) }")
    model.graph.initializer.add(name="w", dims=[2**40], data_type=1, **data)
    assert "does not fill its shape" in refusal(saved(tmp_path, model))


def test_no_frontend_builds_too_many_nodes(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 2)
    b = Builder(new_model("net", "a test"))
    x = b.Neg(b.Neg(b.input("x", [1])))
    with pytest.raises(irconv.InputError, match="limit on nodes"):
        b.Neg(x)
