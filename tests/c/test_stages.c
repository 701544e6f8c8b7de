/* Properties of the stage layouts, and of the widths that blueprints take. */
#include "gpu/cuda/chips.h"
#include "gpu/job.h"
#include "gpu/planner/search.h"
#include "gpu/staging.h"
#include "tensors.h"

static u32 number_by_definition(int order, bool is_row_major, grid_cell at, grid_cell grid, u32 warps) {
    const u32 r = at.row, c = at.col, g = grid.row / warps;
    if (order == TW_ORDERED) return r / g * g * grid.col + c * g + r % g;
    if (order == TW_TMA_ORDER) order = is_row_major ? TW_COL_MAJOR : TW_ROW_MAJOR;
    return order == TW_ROW_MAJOR ? r * grid.col + c : c * grid.row + r;
}

static void each_order_is_a_bijection_with_its_inverse(void **state) {
    (void)state;
    for (int trial = 0; trial < 2000; trial++) {
        const int order = (int)pick(TW_ROW_MAJOR, TW_TMA_ORDER);
        const bool is_row_major = pick(0, 1);
        const u32 warps = (u32)pick(1, 5);
        const grid_cell grid = {warps * (u32)pick(1, 5), (u32)pick(1, 12)};
        const u32 band = tw_band_height(order, is_row_major, grid.row, warps);
        for (u32 number = 0; number < grid.row * grid.col; number++) {
            const grid_cell at = {number / (band * grid.col) * band + number % band,
                                  number / band % grid.col};
            assert_true(at.row < grid.row && at.col < grid.col);
            assert_int_equal(tile_number(at.row, at.col, grid.col, band), number);
            assert_int_equal(number_by_definition(order, is_row_major, at, grid, warps), number);
        }
    }
}

static tw_blueprint random_stages(int slot) {
    static const int TYPES[] = {TW_I8, TW_F16, TW_F32, TW_F64};
    for (;;) {
        tw_blueprint made = {
            .tile = (int)pick(TW_FMA, TW_MMA), .k = 1 << pick(0, 6), .warps_m = 1 << pick(0, 2)};
        made.m = made.n = 16 * made.warps_m << pick(0, 1);
        tw_supply *supply = &made.of[slot];
        *supply = (tw_supply){.type = TYPES[pick(0, 3)],
                              .major = (int)pick(TW_K_MAJOR, TW_MN_MAJOR),
                              .layout = (int)pick(TW_STRIDED, TW_TMA_ORDER),
                              .swizzle = (16 << pick(0, 3)) & ~16,
                              .stages = (int)pick(1, 5)};
        const int line =
            (supply->major == TW_K_MAJOR ? made.k : made.m) * (int)tw_type_size((tw_type)supply->type);
        if (supply->swizzle > line) continue;
        if (supply->layout != TW_ORDERED || (slot == TW_A && tw_stage_map(&made, slot).band > 0)) return made;
    }
}

/* Kernels split each coordinate into a thread's own bits and constant ones. */
static void each_element_has_an_aligned_place_of_its_own(void **state) {
    (void)state;
    for (int trial = 0; trial < 600; trial++) {
        const int slot = trial % 2;
        const tw_blueprint made = random_stages(slot);
        const stage_map map = tw_stage_map(&made, slot);
        const u32 bytes = (u32)tw_ring_bytes(&made, slot), k_count = (u32)made.k, size = map.element_bytes;
        const u32 own_mn = (u32)pick(0, 255), own_k = (u32)pick(0, 63);
        const u32 vector = (u32)tw_max(1, tw_min(16 / size, map.k_is_fast ? made.k : made.m));
        bool *taken = calloc(bytes, 1);
        for (u32 i = 0; i < (u32)(made.m * made.k * made.of[slot].stages); i++) {
            const u32 mn = i % (u32)made.m, k = i / (u32)made.m % k_count, stage = i / (u32)made.m / k_count;
            const u32 at = swizzled(unswizzled_offset(&map, mn, stage * k_count + k), (int)map.swizzle);
            assert_true(at + size <= bytes && !taken[at]);
            taken[at] = true;
            assert_int_equal(at % (vector * size), (map.k_is_fast ? k : mn) % vector * size);
            assert_int_equal(at, swizzled_sum(unswizzled_offset(&map, mn & own_mn, k & own_k),
                                              unswizzled_offset(&map, mn & ~own_mn, k & ~own_k), stage,
                                              unswizzled_offset(&map, 0, k_count), map.swizzle));
        }
        free(taken);
    }
}

static tw_view random_view(tw_type type, int64_t rows, int64_t cols) {
    const int64_t size = (int64_t)tw_type_size(type), step = pick(0, 5) ? 1 : pick(-2, 2);
    tw_view made = {.type = type, .alignment = (uint16_t)tw_min(size << pick(0, 6), 16)};
    const bool by_rows = pick(0, 1);
    const int64_t pitch = ((by_rows ? cols : rows) * 2 + (pick(0, 1) << pick(0, 4))) * (pick(0, 5) ? 1 : -1);
    made.row[0] = rows == 1 ? 0 : by_rows ? pitch : step;
    made.col[0] = cols == 1 ? 0 : by_rows ? step : pitch;
    made.batch[0] = pick(0, 1000) << pick(0, 6);
    return made;
}

/* Whether all runs of `width` along a side are whole, contiguous and aligned at the worst address. */
static bool serves(const tw_job *job, int slot, int side, int width) {
    const tw_view *lying = &job->views[slot];
    const int64_t size = (int64_t)tw_type_size(lying->type), length = tw_side_axes(job, slot, side)[0];
    const int64_t step = tw_side_strides(job, slot, side)[0], pitch = tw_side_strides(job, slot, !side)[0];
    if (width * size > 16 || length % width || (width > 1 && step != 1)) return false;
    for (int64_t batch = 0; batch < job->batches; batch++)
        for (int64_t line = 0; line < tw_side_axes(job, slot, !side)[0]; line++)
            for (int64_t i = 0; i < length; i += width)
                if ((lying->alignment + (batch * lying->batch[0] + line * pitch + i * step) * size) %
                    (width * size))
                    return false;
    return true;
}

static void a_width_is_the_largest_that_never_misaligns(void **state) {
    (void)state;
    static const tw_type TYPES[] = {TW_E4M3, TW_BF16, TW_F32, TW_F64};
    static tw_problem problem;
    static tw_job job;
    int wide = 0;
    for (int trial = 0; trial < 1000; trial++) {
        const tw_type type = TYPES[pick(0, 3)];
        const int64_t m = pick(1, 3) << pick(0, 4), n = pick(1, 3) << pick(0, 4),
                      k = pick(1, 3) << pick(0, 4);
        problem = (tw_problem){TW_PRODUCT,
                               2,
                               m,
                               n,
                               k,
                               {2, 1, 1},
                               {m, 1, 1, 1, 1},
                               {k, 1, 1, 1, 1},
                               .sum_type = type == TW_F64 ? TW_F64 : TW_F32,
                               .view_count = TW_FIRST_INPUT};
        problem.views[TW_A] = random_view(type, m, k);
        problem.views[TW_B] = random_view(type, k, n);
        problem.views[TW_OUT] = random_view(TYPES[pick(1, 3)], m, n);
        tw_candidate best;
        int count;
        const tw_chip chip = tw_typical_chip(80);
        assert_ok(tw_find_candidates(&chip, &problem,
                                     "routine=tiled swap=0 split=1 k=16 m=64 a.repack=0 b.repack=0", &best, 1,
                                     &count));
        tw_make_job(&problem, &job);
        for (int slot = TW_A; slot <= TW_OUT; slot++) {
            const int width = slot == TW_OUT ? best.blueprint.out_vector : best.blueprint.of[slot].vector;
            const int side = slot == TW_OUT ? TW_COLS : tw_fast_side(&job, slot);
            assert_true(serves(&job, slot, side, width));
            assert_false(serves(&job, slot, side, 2 * width));
            wide += width > 1;
        }
    }
    assert_true(wide > 500);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_order_is_a_bijection_with_its_inverse),
        cmocka_unit_test(each_element_has_an_aligned_place_of_its_own),
        cmocka_unit_test(a_width_is_the_largest_that_never_misaligns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
