"""A name-based TensorFlow checkpoint, as `tf.compat.v1.train.Saver` restores it."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

from irconv.registry import require_extra
from irconv.weight_formats import Convention, WeightFormat, Wrapper

if TYPE_CHECKING:
    from irconv.weight_formats import Tensors

TENSORFLOW = Convention(
    filters="hwio",
    dense="io",
    words={"weight": "kernel", "bias": "bias", "scale": "gamma", "shift": "beta"}
    | {"mean": "moving_mean", "variance": "moving_variance"},
    epsilon=1e-3,
)


class CheckpointWeights(WeightFormat):
    name = "tf-checkpoint"
    description = "a TensorFlow checkpoint: name-based, or object-based for a Keras 2 model"
    suffixes = (".ckpt",)
    convention = TENSORFLOW

    def check_installed(self) -> None:
        require_extra("Writing a TensorFlow checkpoint", "tensorflow", "tensorflow")

    def write(
        self, tensors: Tensors, path: Path, like: Path | None, wrapper: Wrapper | None
    ) -> None:
        from irconv.frontends.tensorflow import runtime

        tf = runtime.load("tensorflow")
        values = dict(tensors)
        with runtime.reporting("TensorFlow cannot write the checkpoint"):
            if like and like.suffix == ".index":  # its strings, an object graph among them
                reader = tf.train.load_checkpoint(str(like.with_suffix("")))
                types = reader.get_variable_to_dtype_map()
                values |= {k: reader.get_tensor(k) for k in types if types[k] == tf.string}
            tf.raw_ops.SaveV2(
                prefix=str(path),
                tensor_names=list(values),
                shape_and_slices=[""] * len(values),
                tensors=[tf.constant(value) for value in values.values()],
            )
        name = json.dumps(path.name, ensure_ascii=False)
        path.with_name("checkpoint").write_text(f"model_checkpoint_path: {name}\n", "utf-8")
