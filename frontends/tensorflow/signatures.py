"""Choose among a model's signatures, by the inputs and outputs that the user names."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from irconv.errors import InputError
from irconv.options import Reading

DEFAULT = "serving_default"


@dataclass(frozen=True)
class Signature:
    name: str
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    """Each maps a key to the name of its tensor."""

    def key_of(self, name: str) -> str:
        """`NAME/KEY` tells apart signatures that have the same keys."""
        key = name.removeprefix(f"{self.name}/")
        return key if key in self.inputs or key in self.outputs else name

    def has_input(self, name: str) -> bool:
        return self.key_of(name) in self.inputs or name in self.inputs.values()

    def has_output(self, name: str) -> bool:
        return self.key_of(name) in self.outputs or name in self.outputs.values()


def fitting(signatures: Collection[Signature], options: Reading) -> list[Signature]:
    """Those that have all that is named. A name that none has is an inner tensor's."""
    found = list(signatures)
    for has, names in (
        (Signature.has_input, options.inputs),
        (Signature.has_output, options.outputs),
    ):
        for name in names:
            if any(has(signature, name) for signature in signatures):
                found = [signature for signature in found if has(signature, name)]
    return sorted(found, key=lambda signature: (signature.name != DEFAULT, signature.name))


def choose(signatures: Collection[Signature], options: Reading) -> Signature:
    """The one that fits, or else `serving_default`."""
    found = fitting(signatures, options)
    if not found:
        problem = "No signature has all that --inputs and --outputs name."
    elif found[0].name == DEFAULT or all(_is_alias(found[0], other) for other in found[1:]):
        return found[0]
    else:
        problem = f"The model has several signatures, and none that fits is {DEFAULT}."
    ordered = sorted(found or signatures, key=lambda signature: signature.name)
    listed = [f"  {s.name}: {', '.join(s.inputs)} -> {', '.join(s.outputs)}" for s in ordered]
    example = ",".join(f"{ordered[0].name}/{key}" for key in ordered[0].outputs)
    advice = f"Choose one by its outputs' keys, or with its name before each: --outputs {example}"
    raise InputError("\n".join([problem, *listed, advice]))


def _is_alias(signature: Signature, other: Signature) -> bool:
    return (signature.inputs, signature.outputs) == (other.inputs, other.outputs)
