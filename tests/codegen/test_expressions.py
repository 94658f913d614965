"""However expressions are nested, Python reads the tree that was built."""

import ast
import random

import pytest

import irconv
from irconv.codegen.expr import (
    Name,
    Reference,
    binary,
    conditional,
    literal,
    negation,
    rebuilt,
    star,
)
from irconv.codegen.statements import Statement
from tests.support.graphs import parse

SYMBOLS = ["or", "==", "<", "|", "^", "&", "<<", "+", "-", "*", "/", "//", "%", "@"]


class Expressions:
    """Makes each random expression twice: as ours, and as text with all its parentheses."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def any(self, depth, *kinds):
        kinds = kinds or (self.name, self.constant, self.operator, self.call, self.subscript)
        kinds += (self.sequence, self.reference) * (len(kinds) > 3)
        expr, text = self.random.choice(kinds)(depth - 1) if depth > 0 else self.name(0)
        return expr, f"({text})"

    def some(self, make, depth):
        made = [make(depth) for _ in range(self.random.randrange(4))]
        return [expr for expr, _ in made], [text for _, text in made]

    def name(self, _):
        name = "n" * self.random.randint(1, 30)
        return Name(name), name

    def constant(self, _):
        value = self.random.choice([3, -2, 1e-7, -0.5, None, True, 'a,  "b": (\n'])
        return literal(value), repr(value)

    def reference(self, depth):
        reference = Reference()
        reference._target, text = self.any(depth)
        return reference, text

    def operator(self, depth):
        (a, x), (b, y), (c, z) = (self.any(depth) for _ in range(3))
        symbol = self.random.choice(SYMBOLS)
        forms = [(-a, f"-{x}"), (~a, f"~{x}"), (negation(a), f"not {x}")]
        forms += [(conditional(a, b, c), f"{y} if {x} else {z}")]
        return self.random.choice(forms + [(binary(a, symbol, b), f"{x} {symbol} {y}")] * 4)

    def item(self, depth):
        expr, text = self.any(depth)
        return (star(expr), f"*{text}") if self.random.random() < 0.1 else (expr, text)

    def sequence(self, depth):
        items, texts = self.some(self.item, depth)
        text = "".join(f"{text}," for text in texts)
        return self.random.choice([(literal(items), f"[{text}]"), (literal((*items,)), text)])

    def call(self, depth):
        head, text = self.any(depth, self.call, self.subscript, self.operator)
        items, texts = self.some(self.item, depth)
        keywords = {}
        if self.random.random() < 0.5:
            keywords["key"], value = self.any(depth)
            texts.append(f"key={value}")
        return head.method(*items, **keywords), f"{text}.method({','.join(texts)})"

    def index(self, depth):
        if self.random.random() < 0.3:
            return self.any(depth)
        bounds = [self.random.choice([self.any(depth), (None, "")]) for _ in range(3)]
        return slice(*(expr for expr, _ in bounds)), ":".join(text for _, text in bounds)

    def subscript(self, depth):
        head, text = self.any(depth)
        items, texts = self.some(self.index, depth)
        return head[tuple(items)], f"{text}[{','.join(texts) or '()'}]"


def tree(statement):
    """Without the grouping within a chain of `or`, which has no meaning."""
    parsed = ast.parse(f"def f():\n{statement}")
    for node in ast.walk(parsed):
        while isinstance(node, ast.BoolOp) and isinstance(node.values[0], ast.BoolOp):
            node.values[:1] = node.values[0].values
    return ast.dump(parsed)


@pytest.mark.parametrize("keyword", ["", "return "])
def test_random_expressions(keyword):
    for seed in range(300):
        expr, text = Expressions(f"{keyword}{seed}").any(1 + seed % 3)
        for each in expr, rebuilt(expr, lambda _: None):
            [line] = Statement([], each, keyword=keyword).lines(1)
            assert tree(line) == tree(f"    {keyword}{text}"), seed


def test_more_operands_than_python_can_nest(tmp_path):
    model = parse(f"(float[2] x) => (y) {{ y = Max({', '.join(['x'] * 210)}) }}")
    irconv.convert(model, "torch", output=tmp_path / "out", verify=False)
    assert ast.unparse(ast.parse((tmp_path / "out/model.py").read_text())).count("maximum") == 209
