/* The host's side of kernels/specialized.c and kernels/staged_store.h. */
#include <math.h>

#include "core/types.h"
#include "expr/expr.h"
#include "gpu/routines/hopper.h"
#include "gpu/routines/maps.h"

/* The arena holds the barriers, two buffers for each consumer warp, and the ring. */
enum { STAGING_OFFSET = 1024, RING_OFFSET = STAGING_OFFSET + 8 * 2 * 2048 };
/* Of a consumer thread's 232 registers, these are left for sums and held inputs. */
enum { DATA_REGISTERS = 200, MOST_HELD_ROWS = 2 };

static int widest_output(const tw_job *job) {
    return (int)tw_max((int64_t)tw_type_size(job->views[TW_OUT].type),
                       (int64_t)tw_type_size(job->views[TW_OUT2].type));
}

static int piece_cols(int n, int bytes) { return (int)tw_min(n & -n, 128 / tw_max(bytes, 2)); }

static bool stores_by_tma(const tw_job *job, int vector) {
    for (int slot = TW_OUT; slot <= tw_last_output(job); slot++) {
        const int whole = 16 / (int)tw_type_size(job->views[slot].type);
        tw_map_layout layout;
        if (tw_widest_vector(job, slot, TW_COLS) < whole || !tw_map_view(job, slot, TW_COLS, &layout))
            return false;
    }
    return vector == tw_min(8, 16 / widest_output(job));
}

/* The inputs that are fetched ahead, and how many others differ from one element to the next. */
typedef struct held_inputs {
    uint64_t rows;
    int row_count, matrix, others;
} held_inputs;

static held_inputs choose_held(const tw_job *job) {
    held_inputs held = {0};
    const uint64_t inputs = tw_input_slots(job);
    for (int slot = TW_FIRST_INPUT; inputs >> slot; slot++) {
        int64_t down, across;
        if (!(inputs >> slot & 1) || (tw_side_is_flat(job, slot, TW_COLS, &across) && across == 0)) continue;
        const size_t size = tw_type_size(job->views[slot].type);
        if (tw_side_is_flat(job, slot, TW_ROWS, &down) && down == 0 && size <= 4 &&
            held.row_count < MOST_HELD_ROWS)
            held.rows |= 1ull << slot, held.row_count++;
        else if (size == 2 && tw_widest_vector(job, slot, TW_COLS) == 8 && !held.matrix)
            held.matrix = slot;
        else
            held.others++;
    }
    return held;
}

/* The clocks that 8 warps take to finish a tile. */
static double epilogue_clocks(const tw_search *search, const held_inputs *held) {
    const tw_job *job = search->job;
    const tw_blueprint *made = &search->made;
    const bool is_partial = made->split > 1;
    double instructions =
        is_partial ? 0 : 2.0 * held->row_count + (held->matrix ? 2 : 0) + 10.0 * held->others;
    for (int slot = TW_OUT; slot <= (is_partial ? TW_OUT : tw_last_output(job)); slot++) {
        const int bytes = is_partial ? 4 : (int)tw_type_size(job->views[slot].type);
        instructions += 2.0 * bytes + 32.0 / piece_cols(made->n, bytes) +
                        (made->out_vector * bytes < 8 ? 12.0 / made->out_vector : 0);
        if (!is_partial) instructions += tw_expr_cost(job->problem, job->exprs[slot], bytes <= 2);
    }
    return 300 + (double)tw_min(made->m, job->m) * made->n / 128 * instructions;
}

static double estimate(const tw_search *search, const held_inputs *held, int64_t tiles, int64_t steps) {
    const tw_blueprint *made = &search->made;
    const int64_t processors = (int64_t)search->chip->processors / made->multicast * made->multicast;
    const int64_t blocks = tiles * made->split, waves = tw_ceil_div(blocks, processors);
    const double product =
        (double)tw_ceil_div(steps, made->split) * tw_stage_clocks(search, TW_A, tw_ceil_div(blocks, waves));
    const double epilogue = epilogue_clocks(search, held);
    /* A team of 4 warps cannot hide its own latencies, so it takes longer than 8 would. */
    const double clocks = made->ping_pong
                              ? (double)(waves - 1) * fmax(product + 100, (product + 1.6 * epilogue) / 2) +
                                    product + 1.6 * epilogue
                              : (double)waves * (product + epilogue);
    const double compute = clocks / (0.8 * search->chip->clock_hz), memory = tw_memory_seconds(search);
    return 2e-6 + (made->multicast > 1 ? 0.5e-6 : 0) + fmax(compute, memory) + 0.1 * fmin(compute, memory);
}

static bool decide(tw_search *search) {
    const tw_job *job = search->job;
    tw_blueprint *made = &search->made;
    if (!tw_decide_operands(search)) return false;
    TW_REQUIRE(search, !made->swap || search->forced.swap == 1 || tw_fast_side(job, TW_OUT) == TW_COLS,
               "swapping gains nothing");
    const int ping_pong = TW_CHOOSE(search, ping_pong, 0, 1);
    made->warps_m = ping_pong ? 4 : 8;
    made->warps_n = made->cluster = 1;
    const int m = TW_CHOOSE(search, m, 16 * made->warps_m, 32 * made->warps_m);
    const int n = TW_CHOOSE(search, n, 256, 240, 224, 208, 192, 176, 160, 144, 128, 96, 64, 32);
    TW_REQUIRE(search, n % 16 == 0, "n=%d is no multiple of 16", n);
    TW_REQUIRE(search, search->forced.n != TW_UNSET || n < job->n + 32, "the tile is wider than the output");
    const held_inputs held = choose_held(job);
    const int spare = DATA_REGISTERS - held.row_count * (int)tw_ceil_div(n, 32) - (held.matrix ? 16 : 0) -
                      8 * held.others - (job->views[TW_OUT2].type ? 24 : 0);
    if (!tw_check_sums(search, TW_A, made->warps_m, (int)tw_max(spare, 64))) return false;

    TW_INFER(search, k, tw_usual_stage_k(search));
    const int multicast = TW_CHOOSE(search, multicast, 1, 2);
    const int room = search->chip->shared_per_block - RING_OFFSET;
    if (!tw_decide_ring(search, TW_A, room)) return false;
    const int ring_bytes = made->of[TW_A].stages * tw_stage_bytes(job, made);
    TW_REQUIRE(search, ring_bytes <= room, "the stages take %d bytes of shared memory, and %d are free",
               ring_bytes, room);

    const int64_t tiles =
        job->batches * tw_round_up(tw_ceil_div(job->m, m), multicast) * tw_ceil_div(job->n, n);
    const int64_t steps = tw_steps(job, made);
    if (!tw_choose_split(search, tiles, steps, search->chip->processors) || !tw_infer_out_vector(search, 8))
        return false;
    tw_infer_band(search, m * multicast, n, search->chip->processors / multicast);
    search->is_spare = n % 32 != 0;
    search->seconds = estimate(search, &held, tiles, steps);
    return true;
}

static void configure(const tw_chip *chip, const tw_job *job, const tw_blueprint *blueprint, tw_pass *pass) {
    tw_configure_ring(chip, job, blueprint, TW_A, RING_OFFSET, pass);
    const int multicast = blueprint->multicast, cols = piece_cols(blueprint->n, widest_output(job));
    const int64_t tiles =
        tw_schedule_tiles(pass, job, blueprint->m * multicast, blueprint->n, blueprint->band);
    pass->shape.blocks[0] = tw_min(tiles, chip->processors / multicast) * multicast;
    pass->shape.threads = 384;
    pass->shape.cluster = multicast;

    const bool by_tma = stores_by_tma(job, blueprint->out_vector);
    for (int slot = TW_OUT; by_tma && slot <= tw_last_output(job); slot++) {
        tw_mapped *mapped = &pass->maps[pass->map_count++];
        mapped->slot = slot;
        tw_map_view(job, slot, TW_COLS, &mapped->layout);
        const int width = cols * (int)tw_type_size(job->views[slot].type);
        mapped->layout.swizzle = width > 16 ? width : 0;
        mapped->layout.box[0] = cols;
        mapped->layout.box[1] = 16;
    }
    const held_inputs held = choose_held(job);
    const int spare = DATA_REGISTERS - tw_sum_registers(job, blueprint, TW_A, blueprint->warps_m) -
                      held.row_count * (int)tw_ceil_div(blueprint->n, 32) - 8 * held.others -
                      (job->views[TW_OUT2].type ? 24 : 0);
    tw_print(
        &pass->text,
        "#define STAGING_OFFSET %d\n#define PIECE_COLS %d\n#define STORE_BY_TMA %d\n#define STORE_ALONG_ROWS %d\n",
        STAGING_OFFSET, cols, by_tma, tw_fast_side(job, TW_OUT) == TW_ROWS);
    tw_print(&pass->text, "#define HELD_ROWS %lluull\n#define HELD_SLOT %d\n#define HELD_PIECES %d\n",
             (unsigned long long)held.rows, held.matrix,
             held.matrix ? (int)tw_max(0, (spare - 16) / (cols / 4)) : 0);
}

const tw_routine tw_specialized = {decide, configure};
