"""Lays arrays out in guarded memory, runs a product on a device, and holds the result against an oracle's."""

import re
from dataclasses import dataclass
from functools import cache, partial

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from routines import Call, routines_of, type_of

TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "ue8m0": ml_dtypes.float8_e8m0fnu,
    **{f"i{bits}": np.dtype(f"int{bits}").type for bits in (8, 16, 32, 64)},
    **{f"u{bits}": np.dtype(f"uint{bits}").type for bits in (8, 16, 32, 64)},
}
GUARD = 512  # bytes on each side of an array
POISON = 0xFF  # a NaN in every float that has one


def is_old_lavapipe(device):
    """Its description has no version, so this is any from before cooperative matrices."""
    description = tw.Device(device.replace("webgpu", "vulkan")).description
    return description.startswith("llvmpipe") and "matrices" not in description


def is_emulated(device):
    """Whether a CPU stands in for a GPU, so that large products would take minutes."""
    words = ("pocl", "pthread", "portable", "cpu", "xeon", "core(tm)", "epyc", "ryzen", "llvmpipe")
    return device.startswith("sim") or (
        device.startswith(("opencl", "vulkan", "webgpu"))
        and any(word in device.description.lower() for word in words)
    )


@cache
def has_f64(device):
    """As its compiler sees it."""
    if device == "cpu":
        return True
    answer = np.zeros(1, np.int32)
    source = "FN void ask(SHARED u8 *shared, tensor y) { store_i64(y, 0, HAS_F64); }"
    tw.kernel(source, "ask", threads=1)(out=answer, blocks=1, device=device)
    return bool(answer[0])


@cache
def flushes_subnormals(device):
    """Whether any of its arithmetic makes zeros of f32's. Only Vulkan's and WebGPU's may."""
    if not device.startswith(("vulkan", "webgpu")):
        return False
    values = np.float32([2.0**-130, 2, 0])
    source = """FN void ask(SHARED u8 *shared, tensor y) {
        store_f32(y, 0, fmaf(load_f32(y, 0), load_f32(y, 1), load_f32(y, 2)));
    }"""
    return bool(tw.kernel(source, "ask", threads=1)(out=values, blocks=1, device=device)[0] == 0)


def allow_flushing(device, got, want, source=None):
    """`want`, but with a zero of its sign where `got` has one, if the device flushes and the f32 that
    the value comes from (by default, the value itself) is subnormal."""
    if not flushes_subnormals(device):
        return want
    with np.errstate(invalid="ignore"):
        is_flushed = (got == 0) & (np.abs(want if source is None else source) < np.finfo(np.float32).tiny)
        return np.where(is_flushed, np.copysign(np.zeros_like(want), want), want)


def skip_without_f64(device):
    if not has_f64(device):
        pytest.skip("the device has no f64")


# ---- Values ----


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def small_integers(rng, shape, kind):
    """Values that every type holds, and whose sums are exact, so that no wrong index hides in a tolerance."""
    if kind == "ue8m0":
        return (2.0 ** rng.integers(0, 3, shape)).astype(TYPES[kind])
    return np.asarray(rng.integers(0 if kind[0] == "u" else -3, 4, shape, np.int8)).astype(TYPES[kind])


def normal(rng, shape, kind):
    return np.asarray(rng.standard_normal(shape)).astype(TYPES[kind])


def wide(array):
    return np.asarray(array).astype(np.float64)


def stored(values, dtype):
    """What a store makes of exact values: nearest even, saturating for integers and the narrowest floats."""
    dtype, values = np.dtype(dtype), np.asarray(values)
    with np.errstate(all="ignore"):
        if dtype.kind not in "iu":
            limit = float(ml_dtypes.finfo(dtype).max) if dtype.itemsize == 1 else np.inf
            return np.asarray(np.clip(wide(values), -limit, limit)).astype(dtype)
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if values.dtype.kind in "iu":
            own = np.iinfo(values.dtype)
            return np.asarray(np.clip(values, max(low, own.min), min(high, own.max))).astype(dtype)
        return np.asarray(np.clip(np.rint(values), low, high)).astype(dtype)


# ---- Layouts ----


@dataclass(frozen=True)
class Layout:
    order: str | tuple[int, ...] = "rows"  #: "rows", "columns", "channels_last", or the axes, slowest first
    align: int = 16  #: bytes that the fastest axis is padded to; 1 packs it
    pad: int = 0  #: elements after that padding
    step: int = 1  #: the fastest axis's stride
    flips: tuple[int, ...] = ()  #: axes that run backwards
    shift: int = 0  #: elements by which the address is misaligned

    def axes(self, rank):
        axes = list(range(rank))
        if self.order == "columns":
            return axes[:-2] + axes[-2:][::-1]
        if self.order == "channels_last":
            return axes[:1] + axes[2:] + axes[1:2]
        return axes if self.order == "rows" else list(self.order)


ROWS, COLUMNS, PACKED = Layout(), Layout("columns"), Layout(align=1)
CHANNELS_LAST = Layout("channels_last", align=1)


def any_layout(rng, rank):
    return Layout(
        order=tuple(rng.permutation(rank).tolist()),
        align=pick(rng, [1, 4, 16]),
        pad=pick(rng, [0, 0, 1, 8]),
        step=pick(rng, [1, 1, 2, 3]),
        flips=tuple(axis for axis in range(rank) if rng.random() < 0.2),
        shift=pick(rng, [0, 0, 1, 2]),
    )


def poisoned(shape, kind, layout=ROWS):
    """An array of poison, with more in its gaps and on both sides."""
    dtype = np.dtype(TYPES.get(kind, kind))
    strides, size = [0] * len(shape), dtype.itemsize * layout.step
    for depth, axis in enumerate(reversed(layout.axes(len(shape)))):
        strides[axis] = size
        size *= max(shape[axis], 1)
        if depth == 0:
            size += -size % layout.align + layout.pad * dtype.itemsize
    start = GUARD + layout.shift * dtype.itemsize
    array = np.ndarray(shape, dtype, np.full(start + size + GUARD, POISON, np.uint8), start, strides)
    return np.flip(array, layout.flips) if layout.flips else array


def place(values, layout=ROWS):
    array = poisoned(values.shape, values.dtype, layout)
    array[...] = values
    return array


def memory_of(array):
    """All the bytes that `poisoned` made for this array, or for the one that it is a view of."""
    while array.base is not None:
        array = array.base
    assert array.dtype == np.uint8 and array.ndim == 1, "arrays must come from place() or poisoned()"
    return array


def same_place_in(memory, array):
    offset = array.ctypes.data - memory_of(array).ctypes.data
    return np.ndarray(array.shape, array.dtype, memory, offset, array.strides)


def window(buffer, offset, shape, dtype, strides):
    """The view whose first element lies `offset` bytes into a DeviceArray of bytes."""
    return buffer[offset : offset + np.dtype(dtype).itemsize].view(dtype).as_strided(shape, strides)


# ---- Running ----


def assert_same(got, want, tolerance=0, note=""):
    """NaN equals NaN and nothing else. `tolerance` is absolute, and may differ by element."""
    assert got.shape == want.shape, note
    if got.dtype.kind not in "iu":
        got, want = wide(got), wide(want)
    with np.errstate(invalid="ignore"):
        right = (got == want) | ((got != got) & (want != want))
        if np.any(tolerance):
            right |= np.isfinite(want) & (np.abs(wide(got) - want) <= tolerance)
    if not right.all():
        wrong = np.argwhere(~np.atleast_1d(right))
        got, want = np.atleast_1d(got), np.atleast_1d(want)
        firsts = "; ".join(f"{at.tolist()} is {got[*at]}, not {want[*at]}" for at in wrong[:4])
        box = f"from {wrong.min(0).tolist()} to {wrong.max(0).tolist()}"
        raise AssertionError(f"{len(wrong)} of {got.size} elements are wrong, {box}: {firsts}\n{note}")


def kind_of(blueprint):
    """The keys that choose between whole paths of code, as opposed to their sizes."""
    fields = dict(field.split("=") for field in blueprint.partition("\n")[0].split())
    return " ".join(f"{key}={fields[key]}" for key in ("routine", "tile", "kernel") if key in fields)


class Case:
    """One call, `operation(*arguments, **options)`, and the exact values of `out` and of any `out2`.

    The arrays come from `place` or `poisoned`. Each run works on fresh copies of their whole memory."""

    def __init__(self, operation, *arguments, want=None, want2=None, tolerance=0, **options):
        self.operation, self.arguments, self.options = operation, arguments, options
        self.wants, self.tolerance = {"out": want, "out2": want2}, tolerance

    def call(self, function, convert, **more):
        def visit(value):
            if isinstance(value, dict):
                return {name: visit(entry) for name, entry in value.items()}
            if isinstance(value, tuple):
                return tuple(map(visit, value))
            if isinstance(value, tw.Quantized):
                return tw.Quantized(convert(value.data), value.format, value.shape, value.transposed)
            return convert(value) if isinstance(value, np.ndarray) else value

        return function(*map(visit, self.arguments), **visit(self.options) | more)

    def describe(self, device, blueprint):
        def show(array):
            strides = [stride // array.itemsize for stride in array.strides]
            return f"{array.dtype}{list(array.shape)} strides {strides} at +{array.ctypes.data % 16}"

        call = self.call(lambda *arguments, **options: f"{arguments} {options}", show)
        blueprint = blueprint or self.explain(device).blueprint
        return f"{self.operation.__name__} on {device}: {call}\nblueprint: {blueprint}"

    def skip_if_beyond(self, device):
        """Only a case with an array of f64, or with sums in f64, may be beyond a device."""
        arrays = []
        self.call(lambda *arguments, **options: None, arrays.append)
        is_product = self.operation.__name__.startswith(("matmul", "conv"))
        is_f64 = is_product and Call(self.operation, *self.arguments[:2], self.options).sum_type == "f64"
        if is_f64 or "f64" in map(type_of, arrays):
            skip_without_f64(device)

    def outputs(self):
        return {name: self.options[name] for name in ("out", "out2") if name in self.options}

    def run(self, device, blueprint=None):
        """The outputs by name. Fails if any other byte has changed."""
        self.skip_if_beyond(device)
        buffers = {}

        def upload(array):
            memory = memory_of(array)
            if id(memory) not in buffers:
                buffers[id(memory)] = memory, tw.to_device(memory, device)
            strides = [stride // array.itemsize for stride in array.strides]
            offset = array.ctypes.data - memory.ctypes.data
            return window(buffers[id(memory)][1], offset, array.shape, array.dtype, strides)

        try:
            self.call(self.operation, upload, blueprint=blueprint)
            after = {key: buffer.numpy() for key, (_, buffer) in buffers.items()}
        except tw.DeviceError as error:
            error.add_note(self.describe(device, blueprint))
            raise
        results = {}
        for name, output in self.outputs().items():
            written = same_place_in(after[id(memory_of(output))], output)
            results[name] = written.copy()
            written[...] = output
        for key, (memory, _) in buffers.items():
            stray = np.flatnonzero(after[key] != memory) - GUARD
            assert stray.size == 0, f"bytes {stray} are no output's\n{self.describe(device, blueprint)}"
        return results

    def check(self, device, blueprint=None):
        for name, got in self.run(device, blueprint).items():
            want = np.broadcast_to(self.wants[name], got.shape)
            try:
                assert_same(got, want if np.any(self.tolerance) else stored(want, got.dtype), self.tolerance)
            except AssertionError as error:
                raise AssertionError(f"{name}: {error}{self.describe(device, blueprint)}") from None

    def explain(self, device, blueprint=None):
        self.skip_if_beyond(device)
        return self.call(partial(tw.explain, self.operation), lambda x: x, device=device, blueprint=blueprint)

    def every_routine(self, device, keys="", spare=()):
        """A blueprint, with `keys`, for each routine that serves. Fails if one refuses what routines.py says
        it must serve. The routines in `spare` are not tried."""
        call, blueprints = Call(self.operation, *self.arguments[:2], self.options), []
        for name, forced in routines_of(device).items():
            if name in spare:
                continue
            try:
                self.explain(device, f"{forced} {keys}")
                blueprints.append(f"{forced} {keys}")
            except ValueError as error:
                if call.must_be_served_by(device, name) or not re.match("(the )?blueprint", str(error)):
                    raise AssertionError(
                        f"{name} refuses: {error}\n{self.describe(device, forced)}"
                    ) from None
        assert blueprints, f"no routine serves\n{self.describe(device, keys or 'any')}"
        assert device != "cpu" or "portable" in "".join(blueprints), "no portable microkernel serves"
        return blueprints

    def check_every_routine(self, device, **options):
        for blueprint in self.every_routine(device, **options):
            self.check(device, blueprint)

    def check_random_blueprints(self, device, rng, count):
        """Draws a routine first, so that one with few candidates is met as often as any."""
        by_kind = {}
        for blueprint in self.explain(device).candidates:
            by_kind.setdefault(kind_of(blueprint), []).append(blueprint)
        groups = list(by_kind.values())
        self.check(device)
        for turn in range(count if groups else 0):
            self.check(device, pick(rng, groups[0] if turn == 0 else pick(rng, groups)))


# ---- Matrix products ----


def operands(rng, m, n, k, kinds, layouts="nt", batch=()):
    """`kinds` is "f16" or "u8 i8". In `layouts`, n is row-major and t column-major."""
    kinds = kinds.split()
    layouts = [{"n": ROWS, "t": COLUMNS}.get(layout, layout) for layout in layouts]
    return (
        place(small_integers(rng, (*batch, m, k), kinds[0]), layouts[0]),
        place(small_integers(rng, (*batch, k, n), kinds[-1]), layouts[1]),
    )


def exact_product(a, b):
    with np.errstate(invalid="ignore"):
        return np.matmul(wide(a), wide(b))


def product(a, b, kind=None, layout=ROWS, epilogue_oracle=lambda acc: acc, **options):
    """The case of `a @ b`, whose sums must be exact. By default the result has a's type."""
    want = epilogue_oracle(exact_product(a, b))
    return Case(tw.matmul, a, b, out=poisoned(np.shape(want), kind or a.dtype, layout), want=want, **options)
