"""`irconv convert`"""

from typing import Any

from irconv import api, options
from irconv.cli.flags import Source, flags_of
from irconv.cli.progress import progress
from irconv.cli.terminal import print_summary


@flags_of(api.convert, *options.CONVERTING)
def convert(source: Source, **given: Any) -> None:
    """Convert a model, load the result, and check it against the source."""
    with progress(given["output"]):
        result = api.convert(source, **given)
    print_summary(result, given["output"])
