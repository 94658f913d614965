"""The HTML report: one page that needs no script, and nothing from outside."""

from __future__ import annotations

from pathlib import Path


def is_page(report: Path | None) -> bool:
    return report is not None and report.suffix.lower() == ".html"
