"""Plant single faults in small models, and count those that irconv's checks catch.

builder, models    six seeded models, each with the ordinary inputs that irconv is never given
oracle             whether a change matters, as onnxruntime alone tells it
faults             the mutation operators, and the seeded choice among what they give
twins              other spellings of a model, which must pass
trials             putting a fault or a twin before irconv
"""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # onnxruntime may be imported before irconv
