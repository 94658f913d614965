"""Run the sweep, and write docs/architectures.md. With a pattern, only those are run again."""

import json
import multiprocessing
import os
import re
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import transformers

from . import small
from .trial import SECONDS, TOLERANCE, trial

ROOT = Path(__file__).resolve().parents[2]
RESULTS, PAGE = ROOT / "build/sweep", ROOT / "docs/architectures.md"


def run_apart(model_type):
    """In a process of its own, which may crash or be stopped."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([f"{__package__}.warm"])
    try:
        with ProcessPoolExecutor(1, context) as pool:
            result = pool.submit(trial, model_type).result()
    except BrokenProcessPool:
        result = "", "fails", f"it takes over {SECONDS} s of CPU time, or its process ends"
    (RESULTS / f"{model_type}.json").write_text(json.dumps(result))
    print(model_type, *result, sep="\t", flush=True)


def page(results):
    counts = Counter(verdict for _, verdict, _ in results.values())
    lines = [
        "# Hugging Face architectures",
        "",
        f"`make sweep` writes this page, here with transformers {transformers.__version__}. It "
        "shrinks the default config of each architecture to one layer of each kind, draws its "
        "weights, and converts the "
        "saved folder to ONNX with no flags; a chat model that also takes images gets "
        "`--task text-generation`. The file then runs at two other batch sizes and "
        f"lengths, with padding. It passes within {TOLERANCE} of transformers' first output; it "
        "is wrong if it converts and differs. A published checkpoint may use settings that the "
        "default config does not.",
        "",
        f"**{counts['passes']} pass, {counts['fails']} fail, {counts['wrong']} are wrong.** "
        f"{counts['not tried']} more were not tried: no small copy of them runs in transformers.",
        "",
        "## Passing",
        "",
        "| task | model types |",
        "| --- | --- |",
    ]
    for task in sorted({*small.TASKS.values()}):
        if names := [name for name, x in results.items() if x[:2] == [task, "passes"]]:
            lines.append(f"| {task} | {', '.join(names)} |")
    lines += ["", "## Failing", "", "| model type | reason |", "| --- | --- |"]
    for name, (_, verdict, why) in results.items():
        if verdict in ("fails", "wrong"):
            lines.append(f"| {name} | {_cell(why)} |")
    untried = [name for name, (_, verdict, _) in results.items() if verdict == "not tried"]
    return "\n".join([*lines, "", "## Not tried", "", ", ".join(untried), ""])


def _cell(text):
    text = re.sub(r"(?<![\w.])/(\S+/)+", "", " ".join(text.split()))
    return (
        "`"
        + (text if len(text) < 200 else text[:197] + "...").replace("|", "/").replace("`", "'")
        + "`"
    )


def main(pattern=""):
    RESULTS.mkdir(parents=True, exist_ok=True)
    names = small.model_types()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(run_apart, [name for name in names if re.search(pattern, name)]))
    files = {name: RESULTS / f"{name}.json" for name in names}
    results = {name: json.loads(file.read_text()) for name, file in files.items() if file.exists()}
    if len(results) == len(names):
        PAGE.write_text(page(results), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
