"""Read both sides, match, fill, check, write: the one way through a transplant."""

from __future__ import annotations

import dataclasses
from pathlib import Path

import onnx_ir as ir

import irconv
from irconv import events
from irconv.commands import load
from irconv.commands.inspect import layers_of
from irconv.commands.job import Job, run_job
from irconv.commands.reproducer.command import transplanting
from irconv.commands.reproducer.search import Suspect
from irconv.commands.transplant import flipping, report, ties
from irconv.commands.transplant.checks import FILLED, Checks
from irconv.commands.transplant.destination import Into
from irconv.commands.transplant.inputs import with_target_inputs
from irconv.commands.transplant.matching.pairs import Choices, Tie
from irconv.commands.transplant.plan import Plan
from irconv.commands.transplant.recipe import Recipe
from irconv.commands.transplant.recipe_file import find_recipe, read_recipe, write_recipe
from irconv.commands.transplant.report import TransplantReport
from irconv.commands.transplant.source import Source, read_alone, read_source
from irconv.errors import Error, InputError, MismatchError
from irconv.graph.weights_alone import with_versions
from irconv.options import Checking, Editing, Reading, Transplanting, Writing
from irconv.options.values import parse_source
from irconv.page.document import Page
from irconv.weight_formats import WeightFormat, find_format

_LISTED = 12


def transplant(
    reading: Reading, editing: Editing, checking: Checking, writing: Writing, options: Transplanting
) -> TransplantReport:
    if writing.output is None and not options.dry_run:
        raise InputError("Give the file to write with -o, or only look with --dry-run.")
    recipe_path = find_recipe(options.recipe) if options.recipe else None
    recipe = read_recipe(recipe_path) if recipe_path else Recipe()
    recipe = dataclasses.replace(
        recipe,
        swap_rb=recipe.swap_rb or editing.swap_rb,
        fuse_bn=recipe.fuse_bn or editing.fuse_bn,
        partial=recipe.partial or options.partial,
    )

    def attempt(recipe: Recipe) -> TransplantReport:
        outputs, work = [None if options.dry_run else writing.output, options.save_recipe], None
        try:
            with run_job(checking, writing, outputs, writing.force) as job:
                job.protect(reading.source, reading.weights, recipe_path)
                work = _Transplant(job, reading, checking, writing, options, recipe)
                work.finish()
        except Error as error:
            if work and work.tries_unflipped and isinstance(error, MismatchError):
                return attempt(flipping.with_flip(recipe))
            error.report = work.report if work else None
            raise
        return work.report

    return attempt(recipe)


class _Transplant:
    def __init__(
        self,
        job: Job,
        reading: Reading,
        checking: Checking,
        writing: Writing,
        options: Transplanting,
        recipe: Recipe,
    ) -> None:
        self._job, self._checking, self._writing, self._options = job, checking, writing, options
        if options.into:
            job.protect(options.into.source, options.into.weights)

        events.step("Reading the target")
        self._into = into = Into(options.into) if options.into else None
        self._to = self._choose_format(recipe)
        editing = Editing(swap_rb=recipe.swap_rb, fuse_bn=recipe.fuse_bn)
        commands = transplanting(self._to, editing, checking)
        job.reproducer.suspects += [Suspect(x, commands) for x in (reading, options.into) if x]
        events.step("Reading the source")
        source = read_source(reading, recipe, into.graph if into else None)
        job.protect(*source.imported.files, *(into.files if into else ()))

        events.step("Matching the layers")
        graph = source.graph if source.has_graph else None
        destination = into.destination(graph, reading) if into else None
        if destination and source.has_graph and destination.network.has_graph:
            source = with_target_inputs(source, destination.network, reading, recipe)
        self._source = source
        plan = Plan(source, destination, into.format if into else self._to, recipe, {})
        self._plan = plan = self._decided(plan, into) if into and plan.matching.ties else plan
        self.tries_unflipped = bool(plan.undecided_flips)
        """Whether it is left to `--expect` to tell that the filters must be flipped."""
        job.reproducer.on_mismatch = not self.tries_unflipped
        if self.tries_unflipped and not self._is_held_to_expected():
            raise flipping.undecided_error(plan.undecided_flips)
        self.report = TransplantReport(
            irconv=irconv.__version__,
            source=load.describe_source(source.imported),
            into=[path.name for path in into.files] if into else [],
            target=self._to.name,
            matched_by=plan.matching.method,
            filled=report.filled(plan),
            left=report.left(plan),
            dropped=report.dropped(plan),
            warnings=job.warnings,
            checks=job.checklist.checks,
        )

    def finish(self) -> None:
        job, options, result = self._job, self._options, self.report
        if options.save_recipe:  # it is most wanted where the rest fails
            with job.stage_at_once(options.save_recipe) as path:
                write_recipe(report.as_recipe(self._plan, result), path)
        with job.reporting(result, self._page):
            if self._writing.output is None or options.dry_run:
                job.checklist.skip(FILLED, "--dry-run was given")
                if result.gaps and not self._plan.recipe.partial:
                    events.warn("This fill is partial, and will need --partial.")
            else:
                self._write(path := job.stage(self._writing.output))
                result.files = _settle_companions(path, self._writing.output)
                result.coverage = job.checklist.coverage

    def _decided(self, first: Plan, into: Into) -> Plan:
        imported, recipe = self._source.imported, first.recipe

        def plan_with(choices: Choices) -> Plan:
            destination = first.destination.afresh()
            return Plan(Source(imported, recipe), destination, into.format, recipe, choices)

        def trial(choices: Choices) -> tuple[list[Tie], float]:
            plan = plan_with(choices)
            checks = Checks(plan, imported, self._checking, self._job.checklist)
            return plan.matching.ties, checks.agreement()

        with events.on_warning(lambda _: None):
            choices = ties.decide(trial, is_checked=self._checking.verify)
            return plan_with(choices) if choices else first

    def _page(self) -> Page:
        result, imported, output = self.report, self._source.imported, self._writing.output
        source = imported.files[0].name if imported.files else "A live model"
        return Page(
            title=f"{source} \N{RIGHTWARDS ARROW} {output.name if output else result.target}",
            subtitle=f"The weights of {result.source['format']}, for {result.target}",
            checks=result.checks,
            comparisons=self._job.checklist.comparisons,
            coverage=result.coverage,
            layers=layers_of(imported.model),
            warnings=result.warnings,
            filled=[(x.layer, x.source, ", ".join(x.changes)) for x in result.filled],
            omitted=[(x.name, x.reason) for x in (*result.left, *result.dropped)],
        )

    def _is_held_to_expected(self) -> bool:
        """Whether all that this job writes must first give the outputs of `--expect`."""
        options, checking = self._options, self._checking
        is_checked = checking.verify and checking.expect and self._plan.target.has_graph
        writes_only_model = self._writing.output and not options.dry_run and not options.save_recipe
        return bool(is_checked and writes_only_model)

    def _write(self, path: Path) -> None:
        plan, to = self._plan, self._to
        if not plan.blocks and not plan.copied:
            raise InputError(
                "No layer of the source has a place in the target.\n"
                "Are the two the same network? If only their names differ, give them in a recipe."
            )
        checker, checklist = None, self._job.checklist
        if self._checking.verify:
            checker = Checks(plan, self._source.imported, self._checking, checklist)
            checker.check_filled_graph()
        else:
            checklist.skip(FILLED, "--no-verify was given")
        self._refuse_partial()

        events.step(f"Writing {to.name}")
        into, wrapper, source = self._into, plan.recipe.wrapper, self._source.imported.model
        if into and into.target:
            into.target.save(with_versions(plan.filling.values, source), path, to, wrapper)
            if checker:
                with into.target.loaded(path, to) as get_graph:
                    checker.check_written_tensors(into.target.variables(), plan.filling.values)
                    if plan.target.has_graph:
                        checker.check_written_model(get_graph())
        else:
            like = into.files[0] if into and into.format.name == to.name else None
            to.write(tensors := with_versions(plan.tensors(), source), path, like, wrapper)
            if checker:
                read = _tensors_in(path)
                keyed = {k if k in read else to.key_as_read(k): x for k, x in tensors.items()}
                checker.check_written_tensors(read, keyed)

    def _refuse_partial(self) -> None:
        if (gaps := self.report.gaps) and not self._plan.recipe.partial:
            lines = [f"{gap.name}: {gap.reason}" for gap in gaps[:_LISTED]]
            lines += [f"and {len(gaps) - _LISTED} more"] * (len(gaps) > _LISTED)
            advice = "If that is meant, give --partial. Else match the layers in a recipe."
            raise InputError("\n".join(["The fill would be partial:", *lines, advice]))

    def _choose_format(self, recipe: Recipe) -> WeightFormat:
        options, into = self._options, self._into
        to = find_format(
            self._writing.target, self._writing.output, into.format.name if into else recipe.to
        )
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


def _tensors_in(path: Path) -> dict[str, ir.TensorProtocol]:
    options = Reading(parse_source(path))
    with events.on_warning(lambda _: None):
        stored = (read_alone(options) or load.read(options)).model.graph.initializers
    return {key: x.const_value for key, x in stored.items() if x.const_value is not None}


def _settle_companions(stand_in: Path, output: Path) -> list[str]:
    """The names of the files that will appear.

    An index of the whole folder, as TensorFlow's `checkpoint` is, stays the user's if there is one.
    """
    for file in stand_in.parent.iterdir():
        if not file.name.startswith(output.name) and output.with_name(file.name).exists():
            file.unlink()
    return sorted(file.name for file in stand_in.parent.iterdir())
