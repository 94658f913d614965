import irconv  # noqa: F401  (turns onnxruntime's telemetry off before any test can import it)
