"""`irconv formats`"""

from __future__ import annotations

from irconv.cli.terminal import print_table


def formats() -> None:
    """List the formats that irconv reads and writes."""
    from irconv import registry
    from irconv.weight_formats import weight_formats

    for title, known in (
        ("Sources (--from)", registry.frontends()),
        ("Targets (--to)", registry.backends()),
        ("Weights (transplant --to)", weight_formats()),
    ):
        print(title)
        print_table([(f"  {name}", entry.description) for name, entry in known.items()])
