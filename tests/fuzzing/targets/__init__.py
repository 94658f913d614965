"""One module for each parser. Any file in this folder is a target, and gives:

seeds()                  inputs that the parser accepts, as a list of bytes
run(data, folder)        reads `data`, with an empty folder for files. It returns if the input
                         was good, with None or a word to count it under, or raises an
                         `irconv.Error`. Anything else is a fault
mutate(data, rng)        optional: a changed input. By default, `mutation.mutate_bytes`
"""

import importlib
import pkgutil

NAMES = sorted(module.name for module in pkgutil.iter_modules(__path__))


def load(name):
    return importlib.import_module(f"{__name__}.{name}")
