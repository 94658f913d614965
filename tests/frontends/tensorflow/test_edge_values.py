"""TensorFlow's operators on edge values, against TensorFlow and TFLite themselves."""

import inspect

import numpy as np
import pytest
import tensorflow as tf

import irconv
from irconv.runtime.sessions import open_session
from tests.frontends.tensorflow.edge_cases import CASES, INPUTS
from tests.support.artifacts import run
from tests.support.edge_values import assert_each_close
from tests.support.graphs import op_types

pytestmark = pytest.mark.filterwarnings("ignore:.*tf.lite.Interpreter is deprecated")

SLOW_IN_TF2ONNX = {"diag", "diag_part", "cumprod"}
NOT_TO_TFLITE = {
    *("log_double", "log1p_double", "where_double", "unique"),  # it has no float64
    *("right_shift", "shift_long", "where_bytes"),  # nor these for their integer types
}


def inputs_of(*names):
    wanted = {p for name in names for p in inspect.signature(CASES[name].compute).parameters}
    return {name: np.asarray(x) for name, x in INPUTS.items() if name in wanted}


def compute(names, inputs):
    return {
        name: CASES[name].compute(**{key: inputs[key] for key in inputs_of(name)}) for name in names
    }


def trace(names, is_dynamic=False):
    specs = {
        name: tf.TensorSpec([None, *x.shape[1:]] if is_dynamic and x.ndim else x.shape, x.dtype)
        for name, x in inputs_of(*names).items()
    }
    function = tf.function(lambda **inputs: compute(names, inputs), autograph=False)
    return function.get_concrete_function(**specs)


def converted(source, target, folder, **options):
    report = irconv.convert(source, target, output=folder / target, verify=False, **options)
    results = run(
        folder / target, report, [np.asarray(INPUTS[port.name]) for port in report.inputs]
    )
    return {port.name: result for port, result in zip(report.outputs, results, strict=True)}


def assert_all_close(results, expected):
    assert results.keys() == expected.keys()
    faults = []
    for name, result in results.items():
        try:
            assert_each_close(result, expected[name], CASES[name].atol)
        except AssertionError as error:
            faults.append(f"{name}: {error}")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("target", "is_dynamic"),
    [
        ("onnx", False),
        pytest.param("onnx", True, marks=pytest.mark.slow),
        pytest.param("torch", False, marks=pytest.mark.slow),
        pytest.param("savedmodel", False, marks=pytest.mark.slow),
        pytest.param("tflite", False, marks=pytest.mark.slow),
    ],
)
def test_a_saved_model(target, is_dynamic, tmp_path):
    names = [name for name in CASES if target != "tflite" or name not in NOT_TO_TFLITE]
    if target == "onnx" and not is_dynamic:
        names = [name for name in names if name not in SLOW_IN_TF2ONNX]
    tf.saved_model.save(tf.Module(), str(tmp_path / "saved"), trace(names, is_dynamic))
    expected = compute(names, {name: tf.constant(x) for name, x in INPUTS.items()})
    assert_all_close(converted(tmp_path / "saved", target, tmp_path), expected)


def test_a_tflite_file(tmp_path):
    names = [name for name, case in CASES.items() if case.in_tflite]
    converter = tf.lite.TFLiteConverter.from_concrete_functions([trace(names)], tf.Module())
    (path := tmp_path / "m.tflite").write_bytes(converter.convert())
    kernels = tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = tf.lite.Interpreter(str(path), experimental_op_resolver_type=kernels)
    expected = interpreter.get_signature_runner()(**inputs_of(*names))
    results = converted(path, "onnx", tmp_path, inputs=list(inputs_of(*names)), outputs=names)
    # These kernels, unlike XNNPACK's, give the largest float for an infinity.
    assert_all_close(
        *(
            {name: np.nan_to_num(y, nan=np.nan) for name, y in ys.items()}
            for ys in (results, expected)
        )
    )


def saved(folder, function, **specs):
    concrete = tf.function(function, autograph=False).get_concrete_function(**specs)
    tf.saved_model.save(tf.Module(), str(folder), concrete)
    return irconv.load(folder)


def test_many_repeated_indices_all_count(tmp_path):
    """onnxruntime's ScatterND would lose some, as its threads race."""
    specs = {"cells": tf.TensorSpec([None, 1], tf.int32), "x": tf.TensorSpec([None, 2])}
    model = saved(tmp_path, lambda cells, x: tf.scatter_nd(cells, x, [3, 2]), **specs)
    assert "ScatterND" not in op_types(model)
    cells = np.arange(300_000, dtype=np.int32)[:, None] % 3
    (sums,) = open_session(model)([cells, np.ones((len(cells), 2), np.float32)])
    assert_each_close(sums, np.full((3, 2), 100_000, np.float32))


def test_inputs_share_their_batch_only_where_the_graph_shows_it(tmp_path):
    def mean_degree(bias, edges, nodes):
        return (nodes + bias) * tf.cast(tf.shape(edges)[0] / tf.shape(nodes)[0], tf.float32)

    specs = dict.fromkeys(["bias", "edges", "nodes"], tf.TensorSpec([None, 2]))
    model = saved(tmp_path, mean_degree, **specs)
    bias, edges, nodes = (value.shape[0] for value in model.graph.inputs)
    assert bias == nodes != edges
    arrays = [np.ones((count, 2), np.float32) for count in (2, 6, 2)]
    assert_each_close(open_session(model)(arrays)[0], np.full((2, 2), 6, np.float32))
