"""Small .tflite files, built with the schema's object API, and LiteRT's interpreter to run them."""

import warnings

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import irconv
from irconv.runtime.sessions import open_session

RANDOM = np.random.default_rng(0)
SAME, VALID = 0, 1
RELU, RELU6, TANH = 1, 3, 4


def noise(*shape, scale=1.0):
    return (RANDOM.normal(size=shape) * scale).astype(np.float32)


def levels(*shape, dtype=np.int8):
    return RANDOM.integers(np.iinfo(dtype).min + 1, np.iinfo(dtype).max, shape, dtype)


def table(kind, **fields):
    made = getattr(schema, f"{kind}T")()
    assert fields.keys() <= vars(made).keys()
    vars(made).update(fields)
    return made


def scales(scale, zero=0, axis=0):
    scale = np.float32(scale).reshape(-1)
    zeros = np.full(len(scale), zero, np.int64)
    return table("QuantizationParameters", scale=scale, zeroPoint=zeros, quantizedDimension=axis)


class Index(int):
    """Of a tensor, as opposed to a number that is to be stored."""


class Net:
    """A subgraph. `Net(other)` adds one to the file of another."""

    def __init__(self, other=None):
        fresh = table("Model", version=3, subgraphs=[], operatorCodes=[], buffers=[table("Buffer")])
        self.model = other.model if other else fresh
        if not other:  # so that no test depends on those before it
            RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state
        self.graph = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.index, self.samples = len(self.model.subgraphs), []
        self.model.subgraphs.append(self.graph)

    def tensor(self, dtype="float32", shape=(), name=None, **fields):
        kind = getattr(schema.TensorType, str(dtype).upper())
        name = name or f"t{len(self.graph.tensors)}"
        self.graph.tensors.append(table("Tensor", type=kind, shape=[*shape], name=name, **fields))
        return Index(len(self.graph.tensors) - 1)

    def input(self, sample, free=(), **fields):
        """`free` lists the dynamic axes."""
        sample = np.asarray(sample)
        signature = [-1 if axis in free else size for axis, size in enumerate(sample.shape)]
        index = self.tensor(sample.dtype, sample.shape, shapeSignature=signature, **fields)
        self.graph.inputs.append(index)
        self.samples.append(sample)
        return index

    def stored(self, array, dtype=None, shape=None, **fields):
        if not isinstance(array, np.ndarray | np.generic):
            array = np.asarray(array, np.float32 if np.asarray(array).dtype == float else np.int32)
        self.model.buffers.append(table("Buffer", data=np.frombuffer(array.tobytes(), np.uint8)))
        shape, buffer = array.shape if shape is None else shape, len(self.model.buffers) - 1
        return self.tensor(dtype or array.dtype, shape, buffer=buffer, **fields)

    def state(self, *shape):
        return self.tensor(shape=shape, isVariable=True)

    def add(self, name, /, *inputs, out="float32", kind=None, custom=None, **options):
        """`out` is a type or a tensor, or a list of those. `kind` names the options' table."""
        number = getattr(schema.BuiltinOperator, name if custom is None else "CUSTOM")
        code = table("OperatorCode", builtinCode=number, deprecatedBuiltinCode=min(number, 127))
        code.version = 2 if name == "BROADCAST_TO" else 1
        code.customCode = None if custom is None else name
        self.model.operatorCodes.append(code)
        inputs = [
            -1 if x is None else x if isinstance(x, Index) else self.stored(x) for x in inputs
        ]
        outs = out if isinstance(out, list) else [out]
        outputs = [x if isinstance(x, Index) else self.tensor(x) for x in outs]
        operator = table("Operator", inputs=inputs, outputs=outputs)
        operator.opcodeIndex = len(self.model.operatorCodes) - 1
        operator.customOptions = np.frombuffer(custom, np.uint8) if custom else None
        if kind:
            second = "" if hasattr(schema.BuiltinOptions, f"{kind}Options") else "2"
            number = getattr(getattr(schema, f"BuiltinOptions{second}"), f"{kind}Options")
            setattr(operator, f"builtinOptions{second}Type", number)
            setattr(operator, f"builtinOptions{second}", table(f"{kind}Options", **options))
        self.graph.operators.append(operator)
        return outputs if isinstance(out, list) else outputs[0]

    def giving(self, *outputs):
        self.graph.outputs = [y for x in outputs for y in (x if isinstance(x, list) else [x])]
        return self

    def sign(self, name, inputs, outputs):
        def ports(keys, tensors):
            pairs = zip(keys, tensors, strict=True)
            return [table("TensorMap", name=key, tensorIndex=index) for key, index in pairs]

        own = {
            "inputs": ports(inputs, self.graph.inputs),
            "outputs": ports(outputs, self.graph.outputs),
        }
        signature = table("SignatureDef", signatureKey=name, subgraphIndex=self.index, **own)
        self.model.signatureDefs = [*(self.model.signatureDefs or ()), signature]

    def save(self, folder):
        (path := folder / "m.tflite").write_bytes(packed(self.model))
        return path

    def interpreter(self):
        """With the default delegate only for the custom operators that nothing else has."""
        names = {code.customCode for code in self.model.operatorCodes}
        plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        kernels = plain if names <= {None, "TFLite_Detection_PostProcess"} else OpResolverType.AUTO
        return Interpreter(model_content=packed(self.model), experimental_op_resolver_type=kernels)

    def expected(self, samples=None, interpreter=None):
        samples = samples or self.samples
        if interpreter is None:
            interpreter = self.interpreter()
            for index, sample in zip(self.graph.inputs, samples, strict=True):
                interpreter.resize_tensor_input(index, sample.shape)
            interpreter.allocate_tensors()
        for index, sample in zip(self.graph.inputs, samples, strict=True):
            interpreter.set_tensor(index, sample)
        interpreter.invoke()
        return [np.asarray(interpreter.get_tensor(index)) for index in self.graph.outputs]

    def load(self, folder, **options):
        with warnings.catch_warnings(action="ignore", category=irconv.ConversionWarning):
            return irconv.load(self.save(folder), **options)

    def computed(self, folder, samples=None):
        return open_session(self.load(folder))(samples or self.samples)


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def assert_same(results, expected, atol=2e-5):
    assert [(x.shape, x.dtype) for x in results] == [(x.shape, x.dtype) for x in expected]
    for index, pair in enumerate(zip(results, expected, strict=True)):
        np.testing.assert_allclose(*(x.astype(float) for x in pair), 2e-5, atol, err_msg=str(index))
