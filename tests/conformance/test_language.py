"""The expression language's grammar, named parts and exact operators, in epilogues."""

import ast

import numpy as np
import pytest

import tilewright as tw
from harness import TYPES, Case, exact_product, operands, pick, place, poisoned, product, stored, wide

OPERATORS = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.remainder,
    ast.Lt: np.less,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}


def meaning(node: ast.AST, names: dict[str, np.ndarray]) -> np.ndarray:
    """Python reads the text, and NumPy does the arithmetic."""
    match node:
        case ast.Module(statements):
            for part in statements[:-1]:
                names = names | {part.targets[0].id: meaning(part.value, names)}
            return meaning(statements[-1].value, names)
        case ast.Constant(value):
            return np.asarray(value)
        case ast.Name(name):
            return names[name]
        case ast.UnaryOp(ast.USub(), x):
            return -meaning(x, names)
        case ast.UnaryOp(ast.Not(), x):
            return np.int64(meaning(x, names) == 0)
        case ast.BinOp(x, op, y) | ast.Compare(x, [op], [y]):
            return OPERATORS[type(op)](meaning(x, names), meaning(y, names)) * np.int64(1)
        case ast.BoolOp(op, [first, *others]):
            x = meaning(first, names)
            for y in others:
                x = np.where((x != 0) == isinstance(op, ast.And), meaning(y, names), x)
            return x
        case ast.Call(ast.Name("clamp"), arguments):
            return np.clip(*(meaning(x, names) for x in arguments))
    raise NotImplementedError(ast.dump(node))


def any_expression(rng: np.random.Generator, names: list[str]) -> str:
    """Few parentheses, so that precedence counts, and few factors, so that f32 is exact."""

    def chain(item, symbols: list[str], most: int) -> str:
        return item() + "".join(f" {pick(rng, symbols)} {item()}" for _ in range(rng.integers(most)))

    def factor() -> str:
        return pick(rng, ["", "", "-"]) + pick(rng, [*names, *names, "2", "3", "7"])

    def arithmetic() -> str:
        return chain(factor, ["+", "-", "*", "//", "%"], 4)

    def inversion() -> str:
        return pick(rng, ["", "", "", "not ", "not not "]) + chain(arithmetic, ["<", ">=", "==", "!="], 2)

    return chain(inversion, ["and", "or"], 3)


@pytest.mark.draws(150, 3)
@pytest.mark.parametrize("kind, out", [("f32", "f32"), ("i8", "i64")])
def test_random_expressions_mean_what_they_do_in_python(device, draw, rng, kind, out):
    a, b = operands(rng, 13, 21, 2, kind)
    x = place(rng.integers(-9, 10, (13, 21)).astype(TYPES[kind]))
    number = np.float64 if kind == "f32" else np.int64
    row, col = np.indices(x.shape)
    values = {"acc": number(exact_product(a, b)), "x": number(x), "row": row, "col": col}
    names, text = list(values), ""
    for name in "pqr":
        text += f"{name} = clamp({any_expression(rng, names)}, -20, 20); "
        names.append(name)
    text += "p + 50 * q + 2500 * r + x"
    with np.errstate(all="ignore"):
        want = meaning(ast.parse(text), values)
    Case(tw.matmul, a, b, epilogue=text, inputs={"x": x}, out=poisoned(x.shape, out), want=want).check(device)


def on_pairs(x: np.ndarray, y: np.ndarray, texts: list[str], wants: list[np.ndarray], **options) -> Case:
    """Applies two epilogues of `x` and `y`, whose last axis has every pair."""
    kind = "i8" if x.dtype.kind == "i" else "f32" if x.itemsize == 4 else "f64"
    a, b = (place(np.zeros(shape, TYPES[kind])) for shape in [(1, 1), (1, x.size)])
    outputs = {name: poisoned((1, x.size), x.dtype) for name in ("out", "out2")}
    outputs |= {"epilogue": texts[0], "epilogue2": texts[1], "want": wants[0], "want2": wants[1]}
    return Case(tw.matmul, a, b, inputs={"x": place(x), "y": place(y)}, **outputs, **options)


def pairs_of(values: list) -> np.ndarray:
    return np.reshape(np.meshgrid(values, values), (2, -1))


def test_integer_division_never_traps(device, rng):
    ends = pairs_of([0, 1, -1, 2, -2, 7, -7, 2**32, -(2**32) - 1, 2**63 - 1, -(2**63)])
    drawn = rng.integers(-(2**63), 2**63, (2, 300)) >> rng.integers(0, 63, (2, 300))
    x, y = np.hstack([ends, drawn])
    with np.errstate(all="ignore"):
        wants = [x // y, x % y]
    on_pairs(x, y, ["x // y", "x % y"], wants).check(device)


@pytest.mark.parametrize("kind", ["f32", "f64"])
def test_floats_divide_as_in_numpy(device, rng, kind):
    sizes = [0, 0.1, 0.5, 1, 3, 6, 1e-20, 1e20, np.inf, np.nan]
    drawn = rng.standard_normal((2, 600)) * 2 ** rng.uniform(-30, 30, (2, 600))
    x, y = np.hstack([pairs_of([*sizes, *np.negative(sizes)]), drawn]).astype(TYPES[kind])
    with np.errstate(all="ignore"):
        quotient, rest = np.divmod(x, y)
        slack = np.where(abs(quotient) > 2**20, 3 * np.spacing(abs(quotient)), 0)  # OpenCL's `/` may err
        slack[~np.isfinite(slack) | (abs(quotient) == np.inf)] = 0
    got = on_pairs(x, y, ["x // y", "x % y"], [quotient, rest]).run(device)
    for found, want, allowed in [(got["out"][0], quotient, slack), (got["out2"][0], rest, 0)]:
        with np.errstate(all="ignore"):
            is_right = ((found == want) | (abs(found - want) <= allowed)) & (
                np.signbit(found) == np.signbit(want)
            )
        is_right |= np.isnan(found) & np.isnan(want) | (abs(want) < np.finfo(x.dtype).tiny) & (want != 0)
        assert is_right.all(), np.transpose([x, y, found, want])[~is_right]


@pytest.mark.parametrize("kind", ["f32", "f64"])
def test_sines_of_large_angles(device, rng, kind):
    angles = [rng.uniform(-1, 1, 200) * size for size in (1e-3, 10, 1e4, 1e6, 1e9, 1e30)]
    x = np.hstack([*angles, np.arange(200) * np.pi / 2, 0, np.inf, np.nan]).astype(TYPES[kind])
    with np.errstate(all="ignore"):
        wants = [np.sin(wide(x)), np.cos(wide(x))]
    got = on_pairs(x, x, ["sin(x)", "cos(y)"], wants).run(device)
    for name, want in zip(["out", "out2"], wants, strict=True):
        np.testing.assert_allclose(got[name][0], want, 4 * np.finfo(x.dtype).eps)


@pytest.mark.parametrize("kind", ["f32", "f64"])
def test_powers(device, rng, kind):
    ends = pairs_of([0, 0.5, -0.5, 1, -1, 2, -2, 3, -3, np.inf, -np.inf, np.nan])
    x, y = np.hstack([ends, [10 ** rng.uniform(-4, 4, 300), rng.uniform(-8, 8, 300)]]).astype(TYPES[kind])
    with np.errstate(all="ignore"):
        want = wide(x) ** wide(y)
    got = on_pairs(x, y, ["pow(x, y)", "pow(x, 2)"], [want, x * x]).run(device)
    np.testing.assert_allclose(got["out"][0], want, 16 * np.finfo(x.dtype).eps)
    np.testing.assert_array_equal(got["out2"][0], x * x)


def test_an_angle_is_never_approximated(device):
    """A product with the reciprocal of 7 would move some of these angles by half a radian."""
    x = np.arange(2**22, 2**22 + 256, dtype=np.float32) * 7
    options = {"epilogue": "sin(acc / 7)", "out": poisoned((256, 1), "f16"), "tolerance": 2.0**-10}
    want = np.sin(wide(x / np.float32(7)))[:, None]
    case = Case(tw.matmul, place(x[:, None]), place(np.ones((1, 1), np.float32)), want=want, **options)
    case.check(device)


def test_inputs_may_have_the_names_of_operators_and_reductions(device, rng):
    inputs = {"and": 2.0, "or": 3.0, "not": 5.0, "sum": 7.0, "pow": 11.0}
    epilogue = "(not - acc) * (and and or or and) + sum * pow"
    options = {"inputs": inputs, "epilogue": epilogue, "epilogue_oracle": lambda acc: (5 - acc) * 3 + 77}
    product(*operands(rng, 9, 8, 7, "f32"), **options).check(device)


def test_a_part_may_be_both_an_integer_and_a_float(device, rng):
    a, b = operands(rng, 9, 8, 7, "f32")
    epilogue = "n = big; two = 2; acc * two + n / n + n % two + -two * two"
    options = {"inputs": {"big": 2**40 + 1}, "epilogue_oracle": lambda acc: 2 * acc + 1 + 1 - 4}
    product(a, b, epilogue=epilogue, **options).check(device)


@pytest.mark.parametrize("kind", ["f32", "i8"])
def test_parts_that_would_make_a_tree_of_2_to_the_63(device, rng, kind):
    """As integers they wrap, so each is worked out in floats too."""
    a, b = operands(rng, 9, 8, 7, kind)
    epilogue = "p0 = acc; " + "".join(f"p{i + 1} = p{i} + p{i}; " for i in range(63)) + "p63"
    want = stored(exact_product(a, b) * 2.0**63, np.float32)
    Case(tw.matmul, a, b, epilogue=epilogue, out=poisoned((9, 8), "f32"), want=want).check(device)
