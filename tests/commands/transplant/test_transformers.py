"""Joint and separate projections, gates, rotary embeddings and position tables fill each other."""

import itertools
import tomllib

import keras
import numpy as np
import pytest
import torch
from torch import nn

import irconv

from . import transformers as nets
from .support import assert_close, image, loaded, randomised, write_recipe
from .transformers import WIDTH, Spelling

KINDS = ["stacked", "separate", "keras", "built-in"]
SHAPES = [f"x=batch,length,{WIDTH}", f"memory=batch,keys,{WIDTH}"]
INPUTS = image(2, 5, WIDTH), image(2, 7, WIDTH, seed=1)


def attention(kind, heads, is_cross, seed):
    if kind == "keras":
        keras.utils.set_random_seed(seed)
        return nets.in_keras(heads, is_cross)
    if kind == "built-in":
        return randomised((nets.CrossBuiltIn if is_cross else nets.BuiltIn)(heads), seed)
    make = nets.CrossAttention if is_cross else nets.Attention
    return randomised(make(heads, Spelling(kind)), seed)


def results(model, inputs):
    if isinstance(model, nn.Module):
        return model.eval()(*map(torch.from_numpy, inputs)).detach().numpy()
    return keras.ops.convert_to_numpy(model([*inputs] if inputs[1:] else inputs[0]))


def assert_fills(source, target, folder, inputs=INPUTS[:1], shapes=None, **options):
    is_torch = isinstance(target, nn.Module)
    output = folder / ("out.pth" if is_torch else "out.keras")
    if isinstance(source, nn.Module):
        options["input_shape"] = shapes or SHAPES[: len(inputs)]
    report = irconv.transplant(source, target, output=output, force=True, **options)
    filled = loaded(target, output) if is_torch else keras.models.load_model(output)
    assert_close(results(filled, inputs), results(source, inputs))
    assert not report.gaps and not report.warnings
    return report


def directions():
    """Each direction once in the quick tests, and with every setting in the slow ones."""
    settings = list(itertools.product([2, 8], [False, True]))
    for number, pair in enumerate(itertools.permutations(KINDS, 2)):
        for setting in settings:
            is_quick = setting == settings[number % 4] and (number < 3 or "keras" in pair)
            yield pytest.param(*pair, *setting, marks=[] if is_quick else [pytest.mark.slow])


@pytest.mark.parametrize(("source", "target", "heads", "is_cross"), directions())
def test_attention_in_each_direction(source, target, heads, is_cross, tmp_path):
    models = attention(source, heads, is_cross, 0), attention(target, heads, is_cross, 1)
    assert_fills(*models, tmp_path, INPUTS[: 1 + is_cross])


def test_keys_and_values_are_not_crossed_without_a_check(tmp_path):
    source = randomised(nets.Attention(2, Spelling(seed=3)))
    assert_fills(source, attention("keras", 2, False, 1), tmp_path, verify=False)


@pytest.mark.parametrize(
    "seed", [*range(1, 5), *(pytest.param(n, marks=pytest.mark.slow) for n in range(5, 40))]
)
def test_a_block_in_any_spelling(seed, tmp_path):
    features = {"is_rotary": seed % 4 > 0, "has_norms": seed % 2 > 0}
    source, target = (nets.Block(Spelling.drawn(2 * seed + n, **features)) for n in (0, 1))
    assert_fills(randomised(source), target, tmp_path, verify=seed % 3 > 0)


@pytest.mark.parametrize("is_reversed", [False, True])
def test_a_saved_recipe_splits_and_joins_weights_alone(is_reversed, tmp_path):
    spellings = (
        Spelling("by head", rotary="pairs"),
        Spelling("heads last", "@", "halves", "stacked"),
    )
    source, target = (randomised(nets.Block(how)) for how in spellings[:: 1 - 2 * is_reversed])
    files = [tmp_path / name for name in ("source.pth", "target.pth", "filled.pth")]
    torch.save(source.state_dict(), files[0])
    torch.save(target.state_dict(), files[1])
    assert_fills(source, target, tmp_path, save_recipe=(recipe := tmp_path / "recipe.toml"))
    assert tomllib.loads(recipe.read_text()).keys() >= {"split", "join", "edit"}
    assert not irconv.transplant(*files[:2], output=files[2], recipe=recipe).gaps
    torch.testing.assert_close(torch.load(files[2]), target.state_dict(), rtol=0, atol=0)
    assert_fills(source, randomised(target, 1), tmp_path, recipe=recipe)


JOIN = """
[rename]
q = "qkv:query"
k = "qkv:key"
v = "qkv:value"
out = "out"
[[join]]
layers = "qkv"
parts = ["query", "key", "value"]
"""


def test_a_recipe_joins_without_a_target(tmp_path):
    source, target = attention("separate", 2, False, 0), nets.Attention(2, Spelling("by head"))
    torch.save(source.state_dict(), path := tmp_path / "source.pth")
    recipe = write_recipe(tmp_path, f"{JOIN}heads = 2")
    irconv.transplant(path, output=tmp_path / "out.pth", recipe=recipe)
    filled = loaded(target, tmp_path / "out.pth")
    assert_close(results(filled, INPUTS[:1]), results(source, INPUTS[:1]))


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ('layers = "qvk"\nparts = ["a", "b"]', "qvk, which matches no dense layer"),
        ('layers = "qkv"\nparts = ["a", "b"]\nsizes = [32, 32]', "96 outputs, which are not"),
        ('layers = "qkv"\nparts = ["a", "b"]\nheads = 5', "2 equal parts with 5 heads"),
        ('layers = "qkv"\nparts = ["a", "a"]', "each with a name of its own"),
        ('layers = "qkv"\nparts = ["a", "b"]\nhead = 2', "Did you mean `heads`"),
    ],
)
def test_a_split_that_does_not_fit(rules, words, tmp_path):
    torch.save(attention("stacked", 2, False, 0).state_dict(), path := tmp_path / "source.pth")
    recipe = write_recipe(tmp_path, f"[[split]]\n{rules}")
    with pytest.raises(irconv.InputError, match=words):
        irconv.transplant(path, output=tmp_path / "out.pth", recipe=recipe)


class Mixture(nn.Module):
    """Only constants tell its layers apart."""

    def __init__(self, names, factors):
        super().__init__()
        self.parts, self.factors = nn.ModuleDict({x: nn.Linear(WIDTH, 4) for x in names}), factors

    def forward(self, x):
        return sum(
            part(x).sin() * n for part, n in zip(self.parts.values(), self.factors, strict=True)
        )


@pytest.mark.parametrize("names", ["abc", "xyz"])
def test_the_numbers_decide_between_equal_layers(names, tmp_path):
    source, target = randomised(Mixture("abc", [2, 3, 4])), Mixture(names, [3, 4, 2])
    report = assert_fills(source, target, tmp_path, verify=False)
    assert [entry.source for entry in report.filled] == ["parts.b", "parts.c", "parts.a"]


def test_a_choice_that_no_numbers_decide_shows_the_candidates(tmp_path):
    with pytest.raises(irconv.InputError, match=r"ambiguous.*parts\.a \[4, 32\], parts\.b"):
        assert_fills(Mixture("ab", [2, 3]), Mixture("xy", [5, 6]), tmp_path, verify=False)


def test_one_misfit_hides_the_layers_after_it(tmp_path):
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

        def forward(self, x):
            return self.a(x) * self.b(x).sigmoid()

    source, target = (
        nn.Sequential(first, *(nn.Linear(WIDTH, WIDTH) for _ in range(6)))
        for first in (nn.Linear(WIDTH, WIDTH), Gated())
    )
    with pytest.raises(irconv.InputError) as caught:
        assert_fills(source, target, tmp_path, shapes=f"input=batch,{WIDTH}")
    _, cause, later, _ = str(caught.value).splitlines()
    assert cause == "0.b [32, 32]: it has no source"
    assert later == "1 [32, 32] and 5 more: not matched, since a layer before has no match"


class Embedded(nn.Module):
    def __init__(self, how, length):
        super().__init__()
        self.words, self.how = nn.Embedding(9, WIDTH), how
        self.places = (
            nn.Embedding(length, WIDTH)
            if how == "lookup"
            else nn.Parameter(torch.zeros(1, length, WIDTH))
        )
        self.head = nn.Linear(WIDTH, 3)

    def forward(self, x):
        count = x.shape[1]
        places = (
            self.places(torch.arange(count)) if self.how == "lookup" else self.places[:, :count]
        )
        return self.head(places + self.words(x))


@pytest.mark.parametrize(
    ("source", "target", "length", "rows"),
    [("lookup", "slice", "length", 300), ("slice", "lookup", 5, 300), ("lookup", "slice", 5, 5)],
)
def test_a_position_table_however_it_is_read(source, target, length, rows, tmp_path):
    source, target = randomised(Embedded(source, 300)), Embedded(target, rows)
    ids = np.random.default_rng(0).integers(0, 9, (2, 5))
    assert_fills(source, target, tmp_path, [ids], f"x=batch,{length}:int64")
    wanted, got = (
        next(x for k, x in m.state_dict().items() if "places" in k) for m in (source, target)
    )
    assert torch.equal(got.view(-1, WIDTH), wanted.view(-1, WIDTH)[:rows])


def test_a_part_that_goes_nowhere_is_reported(tmp_path):
    torch.save(attention("stacked", 2, False, 0).state_dict(), path := tmp_path / "source.pth")
    rules = '[rename]\n"qkv:q" = "q"\nout = "out"\n[[split]]\nlayers = "qkv"\nparts = ["q", "rest"]'
    recipe = write_recipe(tmp_path, f"{rules}\nsizes = [32, 64]")
    report = irconv.transplant(path, output=tmp_path / "out.pth", recipe=recipe)
    assert [entry.name for entry in report.dropped] == ["qkv:rest [64, 32]"]
