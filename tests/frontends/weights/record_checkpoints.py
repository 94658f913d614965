"""Run as a module, it writes `recorded/checkpoints/` with TensorFlow."""

from pathlib import Path

import ml_dtypes
import numpy as np

from tests.frontends.weights.arrays import ramp

FOLDER = Path(__file__).with_name("recorded") / "checkpoints"
VARIABLES = {
    "conv/flags": np.array([True, False]),
    "conv/half": ramp(3).astype(np.float16),
    "conv/kernel": ramp(3, 3, 2, 4),
    "counts": np.array([-3, 0, 300], np.int32),
    "double": ramp(2).astype(np.float64),
    "embedding": ramp(200, 2),
    "global_step": np.array(-(2**40), np.int64),
}
BRAIN_FLOATS = ramp(4).astype(ml_dtypes.bfloat16)


def record():
    import tensorflow as tf

    v1 = tf.compat.v1
    kernel = tf.Variable(BRAIN_FLOATS, name="dense/kernel")
    tf.train.Checkpoint(w=kernel, note=tf.Variable("text")).write(str(FOLDER / "objects/model"))
    for form, version, sharded in ("v1", 1, False), ("v1-sharded", 1, True), ("v2", 2, True):
        config = v1.ConfigProto(device_count={"CPU": 2})
        with tf.Graph().as_default(), v1.Session(config=config) as session:
            for index, (name, array) in enumerate(VARIABLES.items()):
                parts = v1.fixed_size_partitioner(3) if name == "embedding" else None
                with tf.device(f"/cpu:{index % 2}"):
                    v1.get_variable(name, initializer=tf.constant(array), partitioner=parts)
            session.run(v1.global_variables_initializer())
            saver = v1.train.Saver(write_version=version, sharded=sharded, save_relative_paths=True)
            (FOLDER / form).mkdir(exist_ok=True)
            saver.save(session, str(FOLDER / form / "model.ckpt"), write_meta_graph=False)


if __name__ == "__main__":
    record()
