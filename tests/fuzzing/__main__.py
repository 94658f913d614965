"""Fuzz a parser with atheris: python -m tests.fuzzing NAME [--minutes 10]

The corpus, libFuzzer's log and one input for each kind of fault are kept in build/fuzzing/NAME.
A later run starts from all of them, and `--minutes 0` only replays them.
"""

import argparse
import collections
import faulthandler
import os
import random
import re
import resource
import sys
import time
import traceback
from pathlib import Path

import atheris

from tests.fuzzing import targets

MAX_MEMORY = 4 << 30
MAX_INPUT = 1 << 16


class Campaign:
    def __init__(self, name, minutes, folder):
        self.name, self.minutes, self.folder = name, minutes, folder
        self.target = targets.load(name)
        self.outcomes, self.faults = collections.Counter(), collections.Counter()

    def start(self):
        corpus, faults = self.folder / "corpus", self.folder / "faults"
        for folder in corpus, faults:
            folder.mkdir(parents=True, exist_ok=True)
        for index, seed in enumerate(self.target.seeds()):
            (corpus / f"seed-{index}").write_bytes(seed)
        for path in faults.glob("*.input"):
            path.with_suffix(".txt").unlink(missing_ok=True)
            path.rename(corpus / f"fault-{time.time_ns()}")
        self.stored = len(list(corpus.iterdir()))

        faulthandler.enable(os.dup(2))
        os.dup2(os.open(self.folder / "log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), 2)
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
        flags = [f"-max_len={MAX_INPUT}", "-rss_limit_mb=0", f"-artifact_prefix={faults}/"]
        flags += ["-mutate_depth=1"]  # changes piled on one another leave little that is valid
        flags += ["-timeout=300"]  # for a hang in native code, which no signal handler interrupts
        atheris.Setup([sys.argv[0], *flags, str(corpus)], self.run, custom_mutator=self.mutate)
        atheris.Fuzz()

    def mutate(self, data, max_size, seed):
        rng = random.Random(seed)
        if rng.random() < 0.1:  # libFuzzer's own mutations know what the code compared with
            return atheris.Mutate(data, max_size)
        return trial.mutated(self.target, data, rng)[:max_size]

    def run(self, data):
        try:
            self.outcomes[trial.attempt(self.target, data)] += 1
        except (Exception, trial.TooSlow) as fault:
            self.outcomes["faults"] += 1
            self.keep(fault, data)
        if self.outcomes.total() <= self.stored + 1:  # libFuzzer starts with an empty input
            self.replayed_at = time.process_time()
        elif (spent := (time.process_time() - self.replayed_at) / 60) >= self.minutes:
            self.summarise(spent)
            os._exit(bool(self.faults))  # libFuzzer takes any other way out for a crash

    def keep(self, fault, data):
        kind = trial.kind_of(fault)
        self.faults[kind] += 1
        if self.faults[kind] == 1:
            (self.folder / "faults" / f"{kind}.input").write_bytes(data)
            story = "".join(traceback.format_exception(fault))
            (self.folder / "faults" / f"{kind}.txt").write_text(story, errors="replace")

    def summarise(self, spent):
        total = self.outcomes.total()
        log = (self.folder / "log").read_text(errors="replace")
        edges = ["0", *re.findall(r" cov: (\d+)", log)][-1]
        print(f"{self.name}: {spent:.1f} CPU minutes, {total:,} inputs, {edges} edges covered")
        for outcome, count in self.outcomes.most_common():
            print(f"  {count:9,} {count / total:6.1%}  {outcome}")
        for kind, count in self.faults.most_common():
            print(f"  {count:9,} {self.folder / 'faults' / kind}.txt")
        sys.stdout.flush()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("name", choices=targets.NAMES)
parser.add_argument("--minutes", type=float, default=10, help="of this process's CPU time")
arguments = parser.parse_args()

# irconv imports a frontend only when it needs it, so the run too must lie within this block.
with atheris.instrument_imports(include=["irconv"]):
    from tests.fuzzing import trial

    Campaign(arguments.name, arguments.minutes, Path("build/fuzzing", arguments.name)).start()
