"""Seeded samples for the cost models, of what a census lacks: types, epilogues, odd sides, few channels."""

import random

from .census import LAYOUTS, PASSES, Row, conv_row, cost, log_uniform

PRODUCTS, CONVOLUTIONS, QUANTIZED = 110, 36, 40
FORMATS = ("Q4_K", "q4g128", "Q6_K", "Q8_0", "mxfp4")
DECODE_STEPS, BATCHES, MOST_WEIGHTS = 192, 72, 3e8
# The weights' format, the activations' type and the precision.
DECODED = [(format, "bf16", "exact") for format in ("Q4_K", "q4g128", "mxfp4", "IQ4_XS")]
DECODED += [
    ("Q4_K", "bf16", "fast"),
    ("Q6_K", "bf16", "fast"),
    ("Q8_0", "f16", "exact"),
    ("q4g128", "f16", "exact"),
]
EPILOGUES = ("acc + bias", "gelu(acc + bias)", "acc + bias + residual", "silu(acc) * residual")
# The operands' type, the output's, and whether there is an epilogue.
KINDS = (
    [("f16", "f16", True)] * 3
    + [(x, x, False) for x in ("bf16", "bf16", "bf16", "f32", "f32", "f64")]
    + [("tf32", "f32", False), ("i8", "i32", False), ("e4m3", "bf16", False)]
)
UNITS = (1, 8, 16, 16)  # of a side: some rows do not start at multiples of 16 bytes
LONGEST = (1 << 17, 1 << 15, 1 << 13)
MOST_FLOPS, LEAST_ELEMENTS, MOST_ELEMENTS = 6e10, 1 << 18, 1 << 26


def product(generator: random.Random, place: int) -> Row:
    operands, out, is_fused = KINDS[place % len(KINDS)]
    batch = 1 if generator.random() < 0.6 else log_uniform(generator, 4, 16384)
    units = (generator.choice(UNITS) for _ in range(3))
    m, n, k = (x * log_uniform(generator, 1, most // x) for x, most in zip(units, LONGEST, strict=True))
    layout = "nt" if operands in ("i8", "e4m3") else generator.choice(("nt", "nn", "tn"))
    sides = {"batch": batch, "m": m, "n": n, "k": k}
    return {
        "name": f"{operands}-{batch}x{m}x{n}x{k}-{layout}",
        **{"a": operands, "b": operands, "out": out, "layout": layout},
        **{key: str(side) for key, side in sides.items()},
        "epilogue": generator.choice(EPILOGUES) if is_fused else "",
    }


def convolution(generator: random.Random, place: int) -> Row:
    few, many = log_uniform(generator, 1, 48), 8 * log_uniform(generator, 2, 32)
    c_in, c_out = (few, many) if generator.random() < 0.7 else (many, few)
    size, taps = log_uniform(generator, 24, 256), generator.choice((1, 3, 3, 5, 7))
    which = PASSES[place % len(PASSES)]
    stride = 1 if which == "data" else generator.choice((1, 2))
    layer = {
        "model": "any",
        "c_in": c_in,
        "c_out": c_out,
        "size": f"{size}x{size}",
        "kernel": f"{taps}x{taps}",
    }
    layer |= {"stride": stride, "pad": taps // 2, "dilation": 1, "groups": 1}
    texts = {key: str(value) for key, value in layer.items()}
    return conv_row(texts, "f16", which, generator.choice(LAYOUTS), generator.choice((4, 16, 64)))


def quantized_row(format: str, kind: str, m: int, n: int, k: int) -> Row:
    return {
        "name": f"{format.replace(' order=', '-')}-{m}x{n}x{k}",
        **{"a": kind, "b": format, "out": kind, "layout": "nt", "epilogue": ""},
        **{"batch": "1", "m": str(m), "n": str(n), "k": str(k)},
    }


def quantized(generator: random.Random, place: int) -> Row:
    """The order is spelled out, since the fit plans on the CPU, which would choose another."""
    format, order = FORMATS[place % len(FORMATS)], ("rows", "tiles")[place % 2]
    m = log_uniform(generator, 17, 1024) if place % 4 == 3 else generator.choice((1, 1, 2, 4, 8, 16))
    n, k = (256 * log_uniform(generator, 6, 64) for _ in range(2))
    return quantized_row(f"{format} order={order}", "f16", m, n, k)


def decode_steps(seed: int) -> list[Row]:
    """Few rows by quantized weights in Hopper's order, which is most of what a language model does.

    Each shape comes again as `spaced`, with a small kernel after each product, as in a model."""
    generator, rows = random.Random(seed), list[Row]()
    while len(rows) < 2 * DECODE_STEPS:
        format, kind, precision = DECODED[len(rows) // 2 % len(DECODED)]
        m = generator.choice((1, 1, 1, 1, 2, 4, 8, 16, 32, 64))
        n, k = 256 * log_uniform(generator, 3, 192), 256 * log_uniform(generator, 4, 96)
        if n * k < MOST_WEIGHTS:
            row = quantized_row(f"{format} order=tiles", kind, m, n, k)
            row |= {"group": "quantized", "precision": precision}
            rows += [row, row | {"name": f"{row['name']}-spaced", "spaced": "1"}]
    return rows


def quantized_batches(seed: int) -> list[Row]:
    """More rows by such weights, every other time for a gradient."""
    generator, rows = random.Random(seed), list[Row]()
    for place in range(BATCHES):
        m, layout = log_uniform(generator, 65, 2048), ("nt", "nn")[place // 3 % 2]
        n, k = (256 * log_uniform(generator, 8, 64) for _ in range(2))
        row = quantized_row(f"{('q4g128', 'Q4_K', 'nf4')[place % 3]} order=tiles", "bf16", m, n, k)
        rows.append(row | {"name": f"{row['name']}-{layout}", "group": "quantized", "layout": layout})
    return rows


def variety(seed: int) -> list[Row]:
    generator, rows = random.Random(seed), list[Row]()
    for draw, count in (product, PRODUCTS), (convolution, CONVOLUTIONS), (quantized, QUANTIZED):
        drawn = len(rows)
        while len(rows) < drawn + count:
            row = draw(generator, len(rows))
            flops, elements = (int(row.get("batch", 1)) * x for x in cost(row))
            if flops < MOST_FLOPS and LEAST_ELEMENTS < elements < MOST_ELEMENTS:
                rows.append(row | {"group": draw.__name__})
    return rows
