"""A command's flags are the keyword arguments of the Python function of its name."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from irconv import options
from irconv.options.declaring import Option

Command = Callable[..., None]

Source = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE", help="A file or folder, hf:ORG/NAME, or code: 'net.py:Net(10)'."
    ),
]

_SECOND_MODELS = {"MODEL": options.OF_INTO, "B": options.OF_B}


def flags_of(
    function: Callable[..., Any], *groups: type[Any], **helps: str
) -> Callable[[Command], Command]:
    """Give a command's `**given` a flag for each keyword of `function` that it does not name.

    `groups` declare them. `helps` has the texts that differ for this command.
    """
    declared = options.by_keyword(*groups)

    def decorate(command: Command) -> Command:
        own = inspect.signature(command, eval_str=True).parameters.values()
        named = {each.name: each for each in own if each.kind != each.VAR_KEYWORD}
        flags = [
            _flag(parameter, declared, helps.get(name))
            for name, parameter in inspect.signature(function).parameters.items()
            if name not in named
        ]

        @functools.wraps(command, assigned=("__name__", "__doc__"))
        def run(**given: Any) -> None:
            if "no_verify" in given:
                given["verify"] = not given.pop("no_verify")
            command(**given)

        parameters = sorted([*flags, *named.values()], key=lambda each: each.kind)
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return run

    return decorate


def _flag(
    parameter: inspect.Parameter, declared: dict[str, Option], help: str | None
) -> inspect.Parameter:
    name, default = parameter.name, parameter.default
    option = declared.get(name)
    for model, keywords in _SECOND_MODELS.items():
        if option is None and name in keywords:
            option = declared[keywords[name]]
            help = help or f"As {option.flag}, for {model}."
    assert option is not None, f"{name} is not declared"
    if name == "verify":
        name, default = "no_verify", False
    spellings = ["-o"] * (name == "output") + ["--" + name.rstrip("_").replace("_", "-")]
    shown = typer.Option(
        *spellings, help=help or option.help, metavar=option.metavar or None, show_default=False
    )
    annotation = Annotated[option.kind.typed, shown]  # type: ignore[name-defined]
    return inspect.Parameter(name, parameter.KEYWORD_ONLY, default=default, annotation=annotation)
