"""A folder's model.py runs without --trust only while it is like what irconv writes."""

from pathlib import Path

import pytest

import irconv
from irconv.backends import pytorch
from irconv.frontends.pytorch.generated import first_unknown_code
from tests.support.graphs import parse


def test_every_helper_passes():
    helpers = Path(pytorch.__file__).with_name("helpers.py")
    assert first_unknown_code(helpers.read_bytes()) is None


@pytest.mark.parametrize(
    "code",
    [
        "import os",
        "from torch import load",
        "open('f', 'w')",
        "torch.load('f')",
        "t = F.torch",
        "x.__class__",
        "__builtins__['eval']",
        "getattr(torch, 'save')",
        "Path('f')",
        "state = load_file('f')",
        "with torch.device('meta'):\n    model = Model()\n    print(model)",
        "f'{torch.hub}'",
        "self = torch\nself.load = 1 if False else self.load('f')",
        "def f(self):\n    self.hub = self.hub",
        "class M(nn.Module):\n    def forward(self):\n        self.compile = self.compile()",
        "self.hub = lambda self: self.hub",
        "def broken(",
        *(
            f"class M(nn.Module):\n    def forward(self, x):\n        self.save = 1; {line}"
            for line in [
                "self.part = torch; self.part.save(x)",
                "self.part = nn.Module(); self.part, y = torch, 1; self.part.save(x)",
                "self.part = nn.Module(); x.part = torch; self.part.save(x)",
                "self.part = nn.Buffer(x); self.part[0].save(x)",
                "nn = x; self.part = nn.Linear(); self.part.save(x)",
                "self.part = M(); [self.part.save(x) for M in x]",
                "self._modules = 1; self._modules",
                "nn.Linear = x",
                "super().__init__.save",
                "x.save(x)",
            ]
        ),
    ],
)
def test_anything_else_is_a_stranger(code):
    assert first_unknown_code(code.encode())


def test_code_beside_it_is_not_imported(tmp_path):
    model = parse("(float[2,3] x) => (y) { y = MatMul(x, w) }", w=(3, 3))
    irconv.convert(model, "torch", output=(out := tmp_path / "out"), verify=False)
    (out / "safetensors.py").write_text("raise SystemExit")
    assert [port.name for port in irconv.load(out).graph.outputs] == ["y"]
    with (out / "model.py").open("a") as file:
        file.write("print('edited')\n")
    with pytest.raises(irconv.InputError, match=r"(?s)print.*--trust.*model\.py:load"):
        irconv.load(out)
