"""Record what a release of Keras 3 makes of masks, for test_releases.py.

PYTHONPATH=FOLDER_WITH_THAT_KERAS python -m tests.frontends.keras.record_masks
"""

import json
from contextlib import suppress
from pathlib import Path

import keras
import numpy as np
from keras import layers as L

RECORD = Path(__file__).with_name("recorded_masks.json")
# Masked at the end, here and there, and throughout.
TOKENS = np.array([[3, 1, 2, 0], [0, 4, 0, 1], [0, 0, 0, 0]], "int32")
INPUTS = [TOKENS, TOKENS[:, ::-1].copy()]


def embedded(tokens, is_masked=True):
    return L.Embedding(5, 2, mask_zero=is_masked)(tokens)


def merged(kind, is_masked=True):
    return lambda a, b: getattr(L, kind)()([embedded(a), embedded(b, is_masked)])


def attended(kind, *sizes, **options):
    return lambda a, b: kind(*sizes, **options)(embedded(a), embedded(b))


PROBES = {
    **{kind: merged(kind) for kind in ("Add", "Subtract", "Multiply", "Maximum", "Concatenate")},
    **{f"half_{kind}": merged(kind, False) for kind in ("Add", "Multiply", "Concatenate")},
    "SimpleRNN": lambda a, b: L.SimpleRNN(2, return_sequences=True)(embedded(a)),
    "TimeDistributed": lambda a, b: L.TimeDistributed(L.Dense(2))(embedded(a)),
    "Softmax": lambda a, b: L.Reshape((4, 1))(
        L.Softmax()(L.Flatten()(L.Embedding(5, 1)(a)), mask=b > 0)
    ),
    "heads": attended(L.MultiHeadAttention, 2, 2),
    "heads_with_dropout": attended(L.MultiHeadAttention, 2, 2, dropout=0.1),
    "groups": attended(L.GroupQueryAttention, 2, 2, 1),
    "groups_with_dropout": attended(L.GroupQueryAttention, 2, 2, 1, dropout=0.1),
    "Attention": merged("Attention"),
    "unmasked_query": lambda a, b: L.Attention()([embedded(a, False), embedded(b)]),
    "AdditiveAttention": merged("AdditiveAttention"),
}


def build(name):
    """A last recurrent layer shows which mask the result has."""
    inputs = [keras.Input(batch_shape=x.shape, dtype="int32") for x in INPUTS]
    y = PROBES[name](*inputs)
    shown = [L.SimpleRNN(1, unroll=True)(y), L.Dense(1)(L.Flatten()(y))]
    model = keras.Model(inputs, [L.Concatenate()(shown), L.Identity()(inputs[1])])
    for weight in model.weights:
        rng = np.random.default_rng([*weight.shape, len(weight.name)])  # in whatever order
        weight.assign(rng.uniform(-1, 1, tuple(weight.shape)))
    return model


if __name__ == "__main__":
    results = {}
    for name in PROBES:
        with suppress(Exception):  # this release cannot compute it
            results[name] = np.asarray(build(name)(INPUTS)[0], float).round(5).ravel().tolist()
    record = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    record[keras.__version__] = results
    lines = (f'"{release}": {json.dumps(found)}' for release, found in record.items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
