"""Seeded changes to an input. Those for text keep its tokens whole, to get past the tokenizer."""

import re

INTEGERS = [0, 1, 2, 3, 4, 5, 7, 8, 16, 255, 1000, 65536, 10**6, 2**31 - 1, 2**31, 2**32, 2**63]
_ODD_NUMBERS = ["-1", "-2", "-3", "-5", ".5", "-.5", "1e-45", "1e38", "1e39", "1e999", "nan", "inf"]
_ODD_NUMBERS += ["-2147483648", "0x10", "010", "9" * 30, "9" * 5000]
_NUMBER = re.compile(rb"(?<![\w.\"])-?\.?\d[\d.]*(?:e[-+]?\d+)?")
_WORD = re.compile(rb"[A-Za-z_]\w*")


def mutate_bytes(data, rng):
    """Replace, drop, repeat or insert a few bytes, or cut the end off."""
    start = rng.randrange(len(data) + 1)
    end = start + rng.choice([1, 1, 1, 2, 4, 8, 64])
    number = (rng.choice(INTEGERS) * rng.choice([1, -1])).to_bytes(64, "little", signed=True)
    old = data[start:end]
    new = rng.choice([rng.randbytes(len(old)), number[: len(old)], b"", old * 2, old + b"\xff"])
    return data[:start] if rng.random() < 0.05 else data[:start] + new + data[end:]


def mutate_text(data, rng, lines, words=()):
    """Change a number, a word or a line. New ones come from `lines` and `words`, as bytes."""
    choice = rng.random()
    if choice < 0.35:
        return _replace(_NUMBER, data, rng, number(rng).encode())
    if choice < 0.5:
        pool = rng.choice([_WORD.findall(data), _WORD.findall(rng.choice(lines)), words])
        return _replace(_WORD, data, rng, rng.choice(pool or [b""]))
    if choice < 0.95:
        own = data.split(b"\n")
        at = rng.randrange(len(own))
        edits = [[], [rng.choice(own), own[at]], [rng.choice(lines)], [rng.choice(lines), own[at]]]
        own[at : at + 1] = rng.choice(edits)
        return b"\n".join(own)
    return mutate_bytes(data, rng)


def number(rng):
    """As text: most often small, else at the edge of some type."""
    return str(rng.choice(rng.choice([range(-2, 9), range(5), INTEGERS, _ODD_NUMBERS])))


def _replace(pattern, data, rng, new):
    if not (matches := list(pattern.finditer(data))):
        return data + new
    start, end = rng.choice(matches).span()
    return data[:start] + new + data[end:]
