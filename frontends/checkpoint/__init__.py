"""The variables of a TensorFlow checkpoint, read without TensorFlow."""

from __future__ import annotations

from pathlib import Path

from irconv.graph.weights_alone import ALIAS, weights_model
from irconv.options import Reading
from irconv.registry import Frontend, Imported

from .files import find_tables, is_checkpoint


class CheckpointFrontend(Frontend):
    name = "tf-checkpoint"
    description = "weights alone: a TensorFlow checkpoint, V1 or V2, by its prefix or its folder"
    suffixes = (".index", ".ckpt")

    def recognises(self, source: object) -> bool:
        return isinstance(source, Path) and is_checkpoint(source)

    def is_model(self, path: Path) -> bool:
        return False

    def read(self, options: Reading) -> Imported:
        from .variables import read_variables

        tables = find_tables(self.sole_file(options))
        variables = read_variables(tables)
        model = weights_model(variables.arrays, tables[0], "TensorFlow", variables.files)
        for key, value in model.graph.initializers.items():
            if alias := variables.names.get(key):
                value.metadata_props[ALIAS] = alias
        meta = tables[0].with_name(f"{tables[0].name.removesuffix('.index')}.meta")
        advice = f"Or convert {meta.name}, which holds the graph." if meta.is_file() else ""
        return Imported(model, variables.files, {"checkpoint": variables.kind}, advice=advice)
