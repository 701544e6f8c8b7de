"""kernels/tile/ serves two products of different shapes and layouts in one kernel."""

import numpy as np
import pytest

import tilewright as tw
from routines import arch_of, plane_size_of

# y = (a @ b) @ c, by two warps. They halve the first product's columns, and the second's rows.
CHAIN = """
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


@pytest.mark.only("driver", "sim")
@pytest.mark.parametrize("unit", ["fma", "mma"])
def test_a_kernel_chains_two_products(device, rng, unit):
    """The integers are so small that f16 and tf32 hold every operand exactly."""
    if unit == "mma" and arch_of(device) < 80:
        pytest.skip("needs mma.sync for tf32")
    a, b, c = (rng.integers(-4, 5, shape).astype(np.float32) for shape in [(64, 16), (16, 32), (32, 16)])
    y = np.zeros((64, 16), np.float32)
    source = f'#define SUM f32\n#define SUM_TYPE F32\n#include "tile/{unit}.h"\n{CHAIN}'
    chain = tw.kernel(source, "chain", threads=2 * plane_size_of(device), shared_bytes=24 << 10)
    chain(a, b, c, out=y, blocks=1, device=device)
    np.testing.assert_array_equal(y, a @ b @ c)
