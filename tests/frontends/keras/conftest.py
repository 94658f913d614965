import pytest

from irconv.frontends.keras.translate import Translation


@pytest.fixture
def by_table(monkeypatch):
    """Fail if a layer is not translated from its config."""

    def fail(self, layer, args, kwargs, reason):
        pytest.fail(f"{layer.name}: {reason}")

    monkeypatch.setattr(Translation, "_from_keras", fail)
