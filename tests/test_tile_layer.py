"""kernels/tile/ serves two products of different shapes in one kernel, and the rows between them."""

import numpy as np
import pytest

import tilewright as tw
from routines import arch_of, matrix_types_of, plane_size_of

STAGING = """
enum { M = 64, K = 16, N = 32, P = 16 };
enum { B_START = 4096, C_START = 8192, SUMS_START = 12288, PITCH = 4 * N + 16 };

FN tile_operand strided(int type, int mn, u32 start, u32 is_right, u32 k_is_fast, u32 pitch) {
    const u32 size = TYPE_BYTES(type);
    const tile_operand made = {type, mn, start, 0, {is_right, k_is_fast, size, 0, 0, 0, pitch}};
    return made;
}

FN void stage(tile_operand to, SHARED u8 *arena, tensor from) {
    for (int i = thread_id(); i < from.shape[0] * from.shape[1]; i += THREADS) {
        const int row = i / from.shape[1], col = i % from.shape[1];
        const cursor origin = {0, 0};
        const u32 code = encode_f32(to.type, load_f32(from, i));
        const int offset = to.map.is_right ? locate(to, origin, col, row) : locate(to, origin, row, col);
        store_shared(arena + offset, &code, TYPE_BYTES(to.type));
    }
}
"""

# y = (a @ b) @ c, by two warps. They halve the first product's columns, and the second's rows.
CHAIN = """
FN void multiply(tile_product of, SHARED u8 *arena, int row, int col, int k, int to, accumulator *sums) {
    const cursor in_a = tile_reader(of.a, row), in_b = tile_reader(of.b, col);
    fragment a[TILE_A_FRAGMENTS(M)], b[TILE_B_FRAGMENTS(P)];
    tile_clear(of, sums);
    UNROLLED(i, k / TILE_K(of.a.type)) {
        tile_load(of.a, arena, in_a, i * TILE_K(of.a.type), a);
        tile_load(of.b, arena, in_b, i * TILE_K(of.a.type), b);
        tile_multiply(of, sums, a, b);
    }
    sync_block();
    tile_store(of, arena + to + row * PITCH + col * sizeof(sum), PITCH, sums);
    sync_block();
}

FN void chain(SHARED u8 *arena, tensor a, tensor b, tensor c, tensor y) {
    const tile_product first = {strided(F16, M, 0, 0, 1, 2 * K), strided(F16, N / 2, B_START, 1, 0, 2 * N)};
    const tile_product second = {strided(TF32, M / 2, SUMS_START, 0, 1, PITCH),
                                 strided(TF32, P, C_START, 1, 0, 4 * P)};
    const int warp = thread_id() / PLANE_SIZE;
    stage(first.a, arena, a);
    stage(first.b, arena, b);
    stage(second.b, arena, c);
    sync_block();
    accumulator of_first[TILE_SUMS(M, N / 2)], of_second[TILE_SUMS(M / 2, P)];
    multiply(first, arena, 0, warp * N / 2, K, SUMS_START, of_first);
    multiply(second, arena, warp * M / 2, 0, N, 0, of_second);
    for (int i = thread_id(); i < M * P; i += THREADS)
        store_f32(y, i, *(SHARED f32 *)(arena + i / P * PITCH + i % P * sizeof(sum)));
}
"""

# y = (s @ c) * sum(s) along the rows, where s = a @ b - amax(a @ b) + row + 3 * col.
ROWS = """
#include "tile/across.h"
enum { HALF = M / 2, ROWS = TILE_OWN_ROWS(HALF), COLS = TILE_OWN_COLS(N) };

FN void by_rows(SHARED u8 *arena, tensor a, tensor b, tensor c, tensor y) {
    const tile_product first = {strided(F16, HALF, 0, 0, 1, 2 * K), strided(F16, N, B_START, 1, 1, 2 * K)};
    const tile_product second = {first.a, strided(F16, P, C_START, 1, 0, 2 * P)};
    const int row = thread_id() / PLANE_SIZE * HALF;
    SHARED u8 *spare = arena + SUMS_START + row * spare_pitch(N);
    stage(first.a, arena, a);
    stage(first.b, arena, b);
    stage(second.b, arena, c);
    sync_block();
    accumulator of_first[TILE_SUMS(HALF, N)], of_second[TILE_SUMS(HALF, P)];
    fragment left[TILE_A_FRAGMENTS(HALF)], right[TILE_B_FRAGMENTS(N)];
    tile_clear(first, of_first);
    ROLLED(i, K / TILE_K(F16)) {
        tile_load(first.a, arena, tile_reader(first.a, row), i * TILE_K(F16), left);
        tile_load(first.b, arena, tile_reader(first.b, 0), i * TILE_K(F16), right);
        tile_multiply(first, of_first, left, right);
    }

    f32 s[ROWS * COLS], tops[ROWS], totals[ROWS];
    tile_values(first, spare, s, of_first);
    UNROLLED(i, ROWS) tops[i] = s[i * COLS], totals[i] = 0;
    UNROLLED(i, ROWS * COLS) tops[i / COLS] = fmaxf(tops[i / COLS], s[i]);
    tile_row_max(first, spare, tops);
    UNROLLED(i, ROWS * COLS) {
        s[i] += row + tile_row(first, i / COLS) + 3 * tile_col(first, i % COLS) - tops[i / COLS];
        totals[i / COLS] += s[i];
    }
    tile_row_sum(first, spare, totals);

    tile_clear(second, of_second);
    tile_offer(first, spare, s);
    UNROLLED(i, N / TILE_K(F16)) {
        tile_take(first, spare, s, i * TILE_K(F16), left);
        tile_load(second.b, arena, tile_reader(second.b, 0), i * TILE_K(F16), right);
        tile_multiply(second, of_second, left, right);
    }
    tile_scale_rows(second, spare, of_second, totals);
    sync_block();
    tile_store(second, arena + row * PITCH, PITCH, of_second);
    sync_block();
    for (int i = thread_id(); i < M * P; i += THREADS)
        store_f32(y, i, *(SHARED f32 *)(arena + i / P * PITCH + i % P * sizeof(sum)));
}
"""


def run(device, rng, unit, code, name, defines=""):
    """The integers are so small that f16 and tf32 hold every operand exactly."""
    a, b, c = (rng.integers(-3, 4, shape).astype(np.float32) for shape in [(64, 16), (16, 32), (32, 16)])
    y = np.zeros((64, 16), np.float32)
    source = f'#define SUM f32\n#define SUM_TYPE F32\n{defines}#include "tile/{unit}.h"\n{STAGING}{code}'
    kernel = tw.kernel(source, name, threads=2 * plane_size_of(device), shared_bytes=24 << 10)
    kernel(a, b, c, out=y, blocks=1, device=device)
    return a, b, c, y


@pytest.mark.only("driver", "sim")
@pytest.mark.parametrize("unit", ["fma", "mma"])
def test_a_kernel_chains_two_products(device, rng, unit):
    if unit == "mma" and arch_of(device) < 80:
        pytest.skip("needs mma.sync for tf32")
    a, b, c, y = run(device, rng, unit, CHAIN, "chain")
    np.testing.assert_array_equal(y, a @ b @ c)


@pytest.mark.only("driver", "sim")
@pytest.mark.parametrize("unit", ["fma", "mma", "matrix"])
def test_a_kernel_works_on_the_rows_between_two_products(device, rng, unit):
    if unit == "mma" and not arch_of(device) or unit == "matrix" and "f16" not in matrix_types_of(device):
        pytest.skip("the device lacks that unit")
    side = 8 if "llvmpipe" in device.description else 16
    defines = "#define MATRIX_TYPE F16\n" + "".join(f"#define MATRIX_{axis} {side}\n" for axis in "MNK")
    a, b, c, y = run(device, rng, unit, ROWS, "by_rows", defines)
    s = a @ b - (a @ b).max(1, keepdims=True) + np.arange(64)[:, None] + 3 * np.arange(32)
    np.testing.assert_array_equal(y, s @ c * s.sum(1, keepdims=True))
