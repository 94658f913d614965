"""The top of a generated file: its imports, and only the helper functions that it calls."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Iterable
from pathlib import Path

import onnx_ir as ir

from irconv.codegen.expr import Expr, Name
from irconv.codegen.formatting import docstring
from irconv.graph.metadata import SOURCE


class Helper(Name):
    def __init__(self, name: str, file: Path) -> None:
        super().__init__(name)
        self._file = file


class Helpers:
    """The functions in a Python file, to be copied into generated code: `helpers.nms(x)`.

    The file is only parsed, so its framework is not imported.
    """

    def __init__(self, file: Path) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Helper:
        if name not in _parse(self._file)[0]:
            raise AttributeError(f"{self._file.name} has no {name}")
        return Helper(name, self._file)

    def names(self) -> set[str]:
        """All that the file defines or imports, which no variable may shadow."""
        definitions, imports = _parse(self._file)
        return {*definitions, *imports}


def preamble(model: ir.Model, expressions: Iterable[Expr], imports: Iterable[str] = ()) -> str:
    """The docstring, the imports and the helpers for code that consists of these expressions."""
    needed, wanted = set(imports), dict[Path, set[str]]()
    for expr in expressions:
        if isinstance(expr, Helper):
            wanted.setdefault(expr._file, set()).add(str(expr))
        elif isinstance(expr, Name) and expr._import:
            needed.add(expr._import)
    helpers = []
    for file, names in sorted(wanted.items()):
        definitions, provided = _parse(file)
        pending = list(names)
        while pending:
            used = definitions[pending.pop()][1]
            needed.update(provided[name] for name in used if name in provided)
            pending += (fresh := (used & definitions.keys()) - names)
            names |= fresh
        helpers += [text for name, (text, _) in definitions.items() if name in names]
    origin = model.metadata_props.get(SOURCE, "an ONNX graph")
    title = docstring(f"{model.graph.name or 'A model'}, converted from {origin} by irconv.")
    return "\n\n\n".join([f"{title}\n\n{_import_block(needed)}", *helpers])


@functools.cache
def _parse(file: Path) -> tuple[dict[str, tuple[str, set[str]]], dict[str, str]]:
    """Each definition's text with the names that it uses, and each imported name's statement."""
    text = file.read_text(encoding="utf-8")
    lines, definitions, imports = text.splitlines(), {}, {}
    for node in ast.parse(text).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            first = min([node.lineno, *(line.lineno for line in node.decorator_list)])
            used = {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
            code = [line.partition("  # type:")[0] for line in lines[first - 1 : node.end_lineno]]
            definitions[node.name] = ("\n".join(code), used)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            origin = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                imports[alias.asname or alias.name] = f"{origin}import {ast.unparse(alias)}"
    return definitions, imports


def _import_block(statements: Iterable[str]) -> str:
    """Sorted and merged as isort does it: the standard library, a blank line, the rest."""
    sections: tuple[dict[str, list[str]], ...] = {}, {}
    for statement in sorted(statements, key=lambda text: (text.startswith("from"), text)):
        section = sections[statement.split()[1].split(".")[0] not in sys.stdlib_module_names]
        origin, _, name = statement.partition("import ")
        section.setdefault(f"{origin}import " if origin else statement, []).append(
            name * bool(origin)
        )
    blocks = ["\n".join(k + ", ".join(v) for k, v in section.items()) for section in sections]
    return "\n\n".join(filter(None, blocks))
