"""The pages of the manual, and the examples in them."""

import re
import shlex
from pathlib import Path

import typer

from irconv.cli import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("models/*/README.md")]
COMMANDS = typer.main.get_command(app).commands


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    text = page.read_text().replace("\\\n", " ")
    found = re.findall(rf"^(?: {{4,}})?irconv ((?:{'|'.join(COMMANDS)}) .*)", text, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in found]
