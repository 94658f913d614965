"""Plant single faults in small models, and count those that irconv's checks catch.

Exits with 1 if fewer than 98% of the faults are caught in every way tried, or on any false alarm.
"""

import argparse
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from .models import MODELS
from .oracle import RULE, Original
from .trials import TWIN, WAYS, Bench

GOAL = 0.98
VERDICTS = "passed", "mismatch", "exit 2", "crash"


def parse(arguments):
    parser = argparse.ArgumentParser("python -m benchmarks.mutations", description=__doc__)
    add = parser.add_argument
    add("pattern", nargs="?", default="", type=re.compile, help="a regular expression for names")
    add("--seed", type=int, default=0, help="gives other weights, inputs and faults")
    add("--faults", type=int, default=40, metavar="N", help="for each model (default: 40)")
    add("--save", type=Path, metavar="FOLDER", help="keep each pair, and its ordinary inputs")
    add("-v", "--verbose", action="store_true", help="print each trial, with irconv's message")
    return parser.parse_args(arguments)


def run(options):
    for name in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            original = Original(name, options.seed)
            bench = Bench(original, Path(folder), options.pattern.search, options.save)
            yield from bench.faults(options.faults)
            yield from bench.twins()


def describe(trial):
    return f"{trial.name} ({trial.way}): {VERDICTS[trial.exit_code]}"


def share(trials):
    return f"{sum(trial.is_right for trial in trials)}/{len(trials)}" if trials else "-"


def table(trials):
    columns = *WAYS, TWIN
    yield f"{'':12}{'faults':>7}" + "".join(f"{column:>16}" for column in columns)
    for model in *dict.fromkeys(trial.model for trial in trials), "all":
        row = [trial for trial in trials if model in (trial.model, "all")]
        count = len({trial.name for trial in row if trial.way != TWIN})
        cells = [share([trial for trial in row if trial.way == column]) for column in columns]
        yield f"{model:12}{count:7}" + "".join(f"{cell:>16}" for cell in cells)


def summarise(trials):
    """Prints the results, and returns whether they meet the goal."""
    planted = [trial for trial in trials if trial.way != TWIN]
    misses = [trial for trial in planted if not trial.is_right]
    alarms = [trial for trial in trials if trial.way == TWIN and not trial.is_right]
    for title, wrong in ("Not caught", misses), ("False alarms", alarms):
        if wrong:
            print(f"{title}:")
            for trial in wrong:
                print(f"  {describe(trial)}  {' '.join(trial.message.split())[:150]}".rstrip())
            print()
    print(RULE, "", *table(trials), "", sep="\n")
    caught = 1
    if planted:
        codes = Counter(trial.exit_code for trial in planted)
        names, missed = ({trial.name for trial in group} for group in (planted, misses))
        caught = 1 - len(missed) / len(names)
        print(
            f"Caught in {share(planted)} trials, {codes[1] / len(planted):.1%}. "
            f"Passed: {codes[0]}. Exit 2: {codes[2]}. Crashed: {codes[3]}.\n"
            f"Caught in every way tried: {len(names - missed)}/{len(names)} faults, {caught:.1%}."
        )
    print(f"False alarms: {len(alarms)}/{len(trials) - len(planted)}.")
    return caught >= GOAL and not alarms


def main(arguments=None):
    options, trials = parse(arguments), []
    for trial in run(options):
        trials.append(trial)
        if options.verbose:
            print(describe(trial), trial.message, sep="\n", flush=True)
        elif sys.stderr.isatty():
            print(f"{len(trials)} trials, at {trial.model:12}", end="\r", file=sys.stderr)
    if not trials:
        print(f"No fault or twin has {options.pattern.pattern} in its name.", file=sys.stderr)
        return 2
    is_met = summarise(trials)
    print(f"Seed {options.seed}, {time.process_time():.0f} CPU seconds.")
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
