"""Hugging Face models: a folder that `save_pretrained` wrote, or a name on the hub.

transformers builds the module, and the PyTorch frontend exports it. Only `folder` imports without
either.
"""

from __future__ import annotations

from pathlib import Path

from irconv import events
from irconv.concurrency.background import in_background
from irconv.errors import InputError
from irconv.files.snapshot import snapshot
from irconv.options import Reading
from irconv.options.values import Hub
from irconv.registry import Frontend, Imported, require_extra

from .folder import all_files, float32_arrays, is_model_folder, require_config, weight_files


class HuggingFaceFrontend(Frontend):
    name = "huggingface"
    description = "a save_pretrained folder, or hf:ORG/NAME[@REVISION]"
    takes_task = True

    def recognises(self, source: object) -> bool:
        return isinstance(source, Hub) or (isinstance(source, Path) and is_model_folder(source))

    def is_model(self, path: Path) -> bool:
        return bool(weight_files(path))  # optimum's folders have a config too

    def read(self, options: Reading) -> Imported:
        source = options.source
        if not isinstance(source, Hub | Path):
            raise InputError(f"A {type(source).__name__} is no folder of a Hugging Face model.")
        if options.weights:
            raise InputError(f"{source} holds the weights itself. Leave out --weights.")
        require_extra(
            "Reading a Hugging Face model", "huggingface", "transformers", "torch", "onnxscript"
        )
        from .hub import download

        folder = download(source, with_code=options.trust) if isinstance(source, Hub) else source
        events.step("Reading the source")
        require_config(folder, str(source))
        with snapshot() as sources:
            sources.watch(*(files := all_files(folder)))
        with in_background(lambda: float32_arrays(folder)) as stored:  # while torch is imported
            from .read import read

            return read(folder, files, stored, options)
