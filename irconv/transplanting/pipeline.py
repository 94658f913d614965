"""Read both sides, match, fill, check, write: the one way through a transplant."""

from __future__ import annotations

import dataclasses
from contextlib import ExitStack, suppress
from pathlib import Path

import irconv
from irconv import events, pipeline
from irconv.errors import Error, InputError, MismatchError
from irconv.files.snapshot import check_unchanged, snapshot
from irconv.graph import metadata
from irconv.graph.dims import dims
from irconv.options import Checking, Reading
from irconv.report import Check
from irconv.transplanting import checks, flipping, report
from irconv.transplanting.comparison import NAME
from irconv.transplanting.destination import Into
from irconv.transplanting.formats import WeightFormat, find_format
from irconv.transplanting.layers import Network
from irconv.transplanting.matching.by_place import pair_inputs
from irconv.transplanting.options import Transplanting
from irconv.transplanting.outputs import Outputs, settle_companions
from irconv.transplanting.plan import Plan
from irconv.transplanting.recipe import Recipe
from irconv.transplanting.recipe_file import find_recipe, read_recipe, write_recipe
from irconv.transplanting.report import TransplantReport
from irconv.transplanting.source import Source, read_source

_LISTED = 12


def transplant(reading: Reading, checking: Checking, options: Transplanting) -> TransplantReport:
    with events.collected_warnings() as warnings, snapshot():
        job = _Job(reading, checking, options)
        try:
            return _finished(job, warnings)
        except MismatchError:
            if not job.tries_unflipped:
                raise
        return _finished(_Job(reading, checking, options, flip=True), warnings)


def _finished(job: _Job, warnings: list[str]) -> TransplantReport:
    job.report.warnings = warnings
    try:
        job.finish()
    except Error as error:
        error.report = job.report
        raise
    return job.report


class _Job:
    def __init__(
        self, reading: Reading, checking: Checking, options: Transplanting, *, flip: bool = False
    ) -> None:
        self._checking, self._options = checking, options
        recipe_path = find_recipe(options.recipe) if options.recipe else None
        recipe = options.added_to(read_recipe(recipe_path) if recipe_path else Recipe())
        recipe = flipping.with_flip(recipe) if flip else recipe
        self._outputs = outputs = Outputs(options)
        outputs.spare(
            reading.source, reading.weights, recipe_path, checking.sample, checking.expect
        )
        if options.into:
            outputs.spare(options.into.source, options.into.weights)

        events.step("Reading the target")
        self._into = into = Into(options.into) if options.into else None
        self._to = self._choose_format(recipe)
        events.step("Reading the source")
        source = read_source(reading, recipe, into.graph if into else None)
        outputs.spare(*source.imported.files, *(into.files if into else ()))

        events.step("Matching the layers")
        graph = source.graph if source.has_graph else None
        destination = into.destination(graph, reading) if into else None
        if destination and source.has_graph and destination.network.has_graph:
            source = _at_target_size(source, destination.network, reading, recipe)
        self._source = source
        self._plan = plan = Plan(source, destination, into.format if into else self._to, recipe)
        self.tries_unflipped = bool(plan.undecided_flips)
        """Whether it is left to `--expect` to tell that the filters must be flipped."""
        if self.tries_unflipped and not self._is_held_to_expected():
            raise flipping.undecided_error(plan.undecided_flips)
        self.report = TransplantReport(
            irconv=irconv.__version__,
            source=pipeline.describe_source(source.imported),
            into=[path.name for path in into.files] if into else [],
            target=self._to.name,
            matched_by=plan.matching.method,
            filled=report.filled(plan),
            left=list(report.left(plan)),
            dropped=list(report.dropped(plan)),
        )

    def finish(self) -> None:
        options, outputs, result = self._options, self._outputs, self.report
        if options.save_recipe:  # at once: it is most wanted where the rest fails
            with outputs.staged(options.save_recipe) as path:
                write_recipe(report.as_recipe(self._plan, result), path)
        with ExitStack() as stack:
            copy = options.report and stack.enter_context(outputs.staged(options.report))
            if options.output is None or options.dry_run:
                result.checks = [Check(NAME, detail="--dry-run was given")]
                if result.gaps and not self._plan.recipe.partial:
                    events.warn("This fill is partial, and will need --partial.")
            else:
                path = stack.enter_context(outputs.staged(options.output))
                self._write(path)
                check_unchanged()
                result.files = settle_companions(path, options.output)
            if copy:
                copy.write_text(result.to_json(), encoding="utf-8")

    def _is_held_to_expected(self) -> bool:
        """Whether all that this job writes must first give the outputs of `--expect`."""
        options, checking = self._options, self._checking
        is_checked = checking.verify and checking.expect and self._plan.target.has_graph
        writes_only_model = options.output and not options.dry_run and not options.save_recipe
        return bool(is_checked and writes_only_model)

    def _write(self, path: Path) -> None:
        plan, result, to = self._plan, self.report, self._to
        if not plan.blocks and not plan.copied:
            raise InputError(
                "No layer of the source has a place in the target.\n"
                "Are the two the same network? If only their names differ, give them in a recipe."
            )
        checker = None
        if self._checking.verify:
            checker = checks.Checks(plan, self._source.imported, self._checking)
            result.checks += checker.of_filled_graph()
        else:
            result.checks.append(Check(NAME, detail="--no-verify was given"))
        self._refuse_partial()

        events.step(f"Writing {to.name}")
        into, wrapper = self._into, plan.recipe.wrapper
        if into and into.target:
            into.target.save(plan.filling.values, path, to, wrapper)
            if checker and plan.target.has_graph:
                with into.target.loaded(path, to) as written:
                    result.checks += checker.of_written_model(written)
        else:
            like = into.files[0] if into and into.format.name == to.name else None
            to.write(tensors := plan.tensors(), path, like, wrapper)
            if checker:
                result.checks.append(checks.of_written_file(path, tensors))

    def _refuse_partial(self) -> None:
        if (gaps := self.report.gaps) and not self._plan.recipe.partial:
            lines = [f"{gap.name}: {gap.reason}" for gap in gaps[:_LISTED]]
            lines += [f"and {len(gaps) - _LISTED} more"] * (len(gaps) > _LISTED)
            advice = "If that is meant, give --partial. Else match the layers in a recipe."
            raise InputError("\n".join(["The fill would be partial:", *lines, advice]))

    def _choose_format(self, recipe: Recipe) -> WeightFormat:
        options, into = self._options, self._into
        to = find_format(options.to, options.output, into.format.name if into else recipe.to)
        if into:
            allowed = into.target.formats if into.target else (into.format.name,)
            if to.name not in allowed and (
                into.target or to.convention is not into.format.convention
            ):
                raise InputError(
                    f"The model of --into is saved as {' or '.join(allowed)}, not as {to.name}.\n"
                    "For another framework, fill it first and then use irconv convert."
                )
        elif recipe.to and find_format(recipe.to, None, None).convention is not to.convention:
            raise InputError(f"The recipe is for {recipe.to}, and the output is {to.name}.")
        if recipe.wrapper and not to.takes_wrapper:
            events.warn(f"A file of {to.name} has no place for the recipe's wrapper.")
        if not options.dry_run:
            to.check_installed()
        return to


def _at_target_size(source: Source, target: Network, reading: Reading, recipe: Recipe) -> Source:
    """Two files often declare different sizes for a network that takes any."""
    shapes = {}
    for theirs, mine in pair_inputs(source.graph.model, target.model).items():
        own, wanted = dims(mine) or (), dims(theirs) or ()
        if checks.sizes_clash(mine, theirs) and len(own) == len(wanted):
            sizes = [b if isinstance(b, int) else a for a, b in zip(own, wanted, strict=True)]
            perm = metadata.perm(mine) or range(len(own))
            shapes[mine.name or ""] = tuple(sizes[perm.index(axis)] for axis in range(len(own)))
    if shapes and not reading.input_shapes:
        with suppress(Error):  # the check will say that the sizes differ
            resized = dataclasses.replace(reading, input_shapes=shapes)
            return Source(pipeline.read(resized), recipe)
    return source
