"""The flags, each declared once for all the commands that take it."""

from pathlib import Path
from typing import Annotated, Any

import typer


def value(text: str, metavar: str, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


def switch(text: str, name: str) -> Any:
    return typer.Option(name, help=text)


def keywords(flags: dict[str, Any]) -> dict[str, Any]:
    """A command's flags as the keyword arguments of the Python function of its name."""
    given = dict(flags)
    if "no_verify" in given:
        given["verify"] = not given.pop("no_verify")
    return given


Source = Annotated[
    str, typer.Argument(metavar="SOURCE", help="The model's file, or code: 'net.py:Net(10)'.")
]

Weights = Annotated[Path | None, value("The weights, unless beside SOURCE.", "FILE")]
WeightsKey = Annotated[str | None, value("Which weights of a checkpoint, such as ema.", "KEY")]
From = Annotated[str | None, value("The source's format.", "FORMAT", "--from")]
Dialect = Annotated[str | None, value("The fork that wrote the source.", "NAME")]
InputShape = Annotated[
    list[str] | None, value("An input's shape; a word is a dynamic axis.", "NAME=1,3,H,W[:TYPE]")
]
Inputs = Annotated[str | None, value("Start at these tensors or layers.", "A,B")]
Outputs = Annotated[str | None, value("End at these tensors or layers.", "C,D")]
Trust = Annotated[bool, switch("Let the source's files run code.", "--trust")]
Untrained = Annotated[bool, switch("Take PyTorch code with its random weights.", "--untrained")]

SwapRb = Annotated[bool, switch("Take RGB for BGR, or BGR for RGB.", "--swap-rb")]
Mean = Annotated[
    str | None, value("Subtract this from the image: numbers, .npy or .binaryproto.", "MEAN")
]
Std = Annotated[str | None, value("Then divide it by this.", "STD")]
FuseBn = Annotated[bool, switch("Fold batch norm into the layer before it.", "--fuse-bn")]

NoVerify = Annotated[bool, switch("Make no checks.", "--no-verify")]
Sample = Annotated[Path | None, value("Real inputs: .npz, .npy or a picture.", "FILE")]
Expect = Annotated[
    Path | None, value("What the source's framework gives for --sample.", "FILE.npz")
]
Pixels = Annotated[
    str | None, value("The colour order and value range to read pictures in.", "rgb,0..1")
]
Tolerance = Annotated[float | None, value("The largest relative error.", "X")]
Report = Annotated[Path | None, value("Write the report here too.", "FILE.json|.html")]

Output = Annotated[Path, value("The file or folder to write.", "OUT", "-o", "--output")]
To = Annotated[str | None, value("The target, unless OUT's suffix tells it.", "TARGET")]
Force = Annotated[bool, switch("Replace OUT if it exists.", "--force")]
