"""The options that only a transplant has."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from irconv import keywords
from irconv.errors import InputError
from irconv.options import Reading
from irconv.transplanting.recipe import Recipe


@dataclass(frozen=True)
class Transplanting:
    into: Reading | None = None
    recipe: Path | None = None
    output: Path | None = None
    to: str | None = None
    swap_rb: bool = False
    fuse_bn: bool = False
    partial: bool = False
    dry_run: bool = False
    save_recipe: Path | None = None
    report: Path | None = None
    force: bool = False

    @classmethod
    def of(cls, given: keywords.Keywords) -> Transplanting:
        model = {"source": given["into"], "weights": given["into_weights"], "trust": given["trust"]}
        into = None
        if given["into"] is not None:
            into = keywords.reading(model | {"input_shape": given["into_shape"]})
        elif given["into_weights"] or given["into_shape"]:
            raise InputError("--into-weights and --into-shape have no effect without --into.")
        options = {name: given[name] for name in cls.__dataclass_fields__}
        for name in "recipe", "output", "save_recipe", "report":
            options[name] = None if given[name] is None else Path(given[name])
        options["into"] = into
        return cls(**options)

    def __post_init__(self) -> None:
        if self.output is None and not self.dry_run:
            raise InputError("Give the file to write with -o, or only look with --dry-run.")
        if self.report and self.report.suffix.lower() != ".json":
            raise InputError(f"--report writes a .json file, and {self.report} is none.")
        paths = [path.resolve() for path in (self.output, self.save_recipe, self.report) if path]
        if len(set(paths)) < len(paths):
            raise InputError("-o, --save-recipe and --report each need a file of their own.")

    def added_to(self, recipe: Recipe) -> Recipe:
        """The recipe, with the flags that it has keys for."""
        return dataclasses.replace(
            recipe,
            swap_rb=recipe.swap_rb or self.swap_rb,
            fuse_bn=recipe.fuse_bn or self.fuse_bn,
            partial=recipe.partial or self.partial,
        )
