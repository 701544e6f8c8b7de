#include "gpu/routines/hopper.h"

#include <math.h>

#include "core/types.h"
#include "gpu/routines/maps.h"
#include "quantized.h"

int tw_element_bytes(const tw_blueprint *blueprint) {
    return (int)tw_type_size((tw_type)blueprint->of[TW_A].type);
}
static int rows_of(const tw_blueprint *blueprint, int slot) {
    return slot == TW_A ? blueprint->m : blueprint->n;
}
static bool has_filter_along_k(const tw_job *job) { return job->window_rank && tw_k_is_filter(job); }

static bool is_quantized(const tw_job *job, const tw_blueprint *blueprint, int slot) {
    return job->views[slot].scheme.order && blueprint->of[slot].repack != 1;
}

static bool has_scales(const tw_job *job, const tw_blueprint *blueprint) {
    return tw_element_bytes(blueprint) == 1 &&
           (is_quantized(job, blueprint, TW_A) || is_quantized(job, blueprint, TW_B));
}

static bool promotes(const tw_job *job, const tw_blueprint *blueprint) {
    return tw_element_bytes(blueprint) == 1 && job->sum_type == TW_F32 &&
           (!job->problem->fast || has_scales(job, blueprint));
}

/* The scales that a thread needs of the right operand in one stage. */
static int right_scales(const tw_job *job, const tw_blueprint *blueprint, int left) {
    const int rows = rows_of(blueprint, !left);
    return has_scales(job, blueprint) && job->views[!left].scheme.block_rows % rows ? rows / 4 : 1;
}

int tw_record_bytes(const tw_job *job, const tw_blueprint *blueprint) {
    return tw_element_bytes(blueprint) == 2 && is_quantized(job, blueprint, TW_B)
               ? record_bytes(job->views[TW_B].scheme)
               : 0;
}

/* The fp8 type of an operand, or of codes that TMA can load and that share a scale across a stage; else
 * TW_NONE. */
static tw_type fp8_codes(const tw_job *job, int slot) {
    const tw_scheme *scheme = &job->views[slot].scheme;
    const tw_type type = scheme->order ? (tw_type)scheme->codes : tw_operand_type(job, slot);
    tw_map_layout layout;
    if (scheme->order && (scheme->order != TW_IN_PLANES || scheme->has_zeros || scheme->is_indexed ||
                          scheme->block_cols % 128 || tw_fast_side(job, slot) != TW_COLS ||
                          !tw_map_view(job, slot, TW_K_MAJOR, &layout)))
        return TW_NONE;
    return type == TW_E4M3 || type == TW_E5M2 ? type : TW_NONE;
}

static bool is_in_records(const tw_job *job, int slot) {
    const tw_view *weights = &job->views[slot];
    return weights->scheme.order == TW_IN_TILES && tw_fast_side(job, slot) == TW_COLS &&
           weights->alignment == 16 && (weights->batch[0] | weights->batch[1] | weights->batch[2]) % 16 == 0;
}

static bool decide_operand(tw_search *search, int slot, tw_type type) {
    const tw_job *job = search->job;
    const char *name = slot == TW_A ? "a" : "b";
    search->made.of[slot].type = (int)type;
    search->made.of[slot].loader = TW_TMA;
    search->made.of[slot].layout = TW_TMA_ORDER;
    const bool is_image = job->window_rank && slot == TW_A, can_transpose = tw_type_size(type) == 2;
    const int lying = can_transpose && !job->views[slot].scheme.order ? tw_fast_side(job, slot) : TW_K_MAJOR;
    const int channels = tw_k_is_filter(job) ? TW_K_MAJOR : TW_MN_MAJOR;
    const int major = TW_INFER(search, of[slot].major, is_image ? channels : lying);
    TW_REQUIRE(search, major == TW_K_MAJOR || can_transpose, "%s.major=mn needs a 16-bit type in wgmma",
               name);
    TW_REQUIRE(search, !is_image || major == channels, "an image is loaded along its channels");

    tw_map_layout layout;
    const bool is_ready = tw_storage_type(job->views[slot].type) == tw_storage_type(type) &&
                          job->exprs[slot].count == 0 && tw_map_view(job, slot, major, &layout);
    const bool is_decoded = search->made.routine == TW_SKINNY && slot == TW_B && can_transpose &&
                            major == TW_K_MAJOR && is_in_records(job, slot);
    const bool is_scaled = job->views[slot].scheme.order && tw_type_size(type) == 1;
    const int repack = TW_INFER(search, of[slot].repack, !is_ready && !is_decoded && !is_scaled);
    TW_REQUIRE(search, repack ? !is_scaled : is_ready || is_decoded || is_scaled,
               "%s.repack must be %d for this operand", name, !repack);
    return true;
}

bool tw_decide_operands(tw_search *search) {
    const tw_job *job = search->job;
    tw_type types[2] = {fp8_codes(job, TW_A), fp8_codes(job, TW_B)};
    TW_REQUIRE(search, search->chip->arch == 90, "the %s routine needs sm_90",
               tw_routine_name(search->made.routine));
    TW_REQUIRE(search, (types[TW_A] && types[TW_B]) || tw_tensor_core_types(job, types),
               "wgmma cannot multiply %s by %s", tw_type_name(tw_operand_type(job, TW_A)),
               tw_type_name(tw_operand_type(job, TW_B)));
    TW_REQUIRE(search, job->k > 0, "TMA cannot load operands whose k is 0");
    TW_REQUIRE(search, !job->window_rank || tw_can_map_window(job),
               "TMA cannot walk this convolution: it has groups, or too wide a stride, padding or filter");
    search->made.tile = TW_WGMMA;
    return decide_operand(search, TW_A, types[TW_A]) && decide_operand(search, TW_B, types[TW_B]);
}

int tw_usual_stage_k(const tw_search *search) {
    const tw_job *job = search->job;
    const int bytes = tw_element_bytes(&search->made);
    if (tw_record_bytes(job, &search->made)) return TW_RECORD_COLS;
    const int64_t run = (has_filter_along_k(job) ? job->k_axes[0] : job->k) * bytes;
    const bool halves = tw_round_up(run, 64) * 5 <= tw_round_up(run, 128) * 4;
    return (run <= 32 ? 32 : halves ? 64 : 128) / bytes;
}

int64_t tw_steps(const tw_job *job, const tw_blueprint *blueprint) {
    const int64_t run = has_filter_along_k(job) ? job->k_axes[0] : job->k;
    return tw_ceil_div(run, blueprint->k) * (job->k / run);
}

/* An operand's share of a stage; kernels/loader_tma.h draws it. */
typedef struct boxes {
    int width, lines, count, bytes;
} boxes;

static int fast_bytes(const tw_blueprint *blueprint, int slot) {
    return (blueprint->of[slot].major == TW_K_MAJOR ? blueprint->k : rows_of(blueprint, slot)) *
           tw_element_bytes(blueprint);
}

static boxes boxes_of(const tw_blueprint *blueprint, int slot) {
    const tw_supply *supply = &blueprint->of[slot];
    const int width = supply->swizzle ? supply->swizzle : 16;
    const int lines = supply->major == TW_K_MAJOR ? rows_of(blueprint, slot) : blueprint->k;
    const int count = (int)tw_ceil_div(fast_bytes(blueprint, slot), width);
    return (boxes){width, lines, count, (int)tw_round_up((int64_t)count * lines * width, 1024)};
}

int tw_stage_bytes(const tw_job *job, const tw_blueprint *blueprint) {
    const int64_t records =
        tw_round_up((int64_t)blueprint->n / TW_RECORD_ROWS * tw_record_bytes(job, blueprint), 1024);
    return boxes_of(blueprint, TW_A).bytes + (records ? (int)records : boxes_of(blueprint, TW_B).bytes);
}

static bool decide_swizzle(tw_search *search, int slot) {
    const tw_job *job = search->job;
    const tw_blueprint *made = &search->made;
    /* Lines of k must be whole, and so must those of a tap's channels. Other lines may overhang the tile. */
    int64_t whole = fast_bytes(made, slot);
    const bool is_mn_major = made->of[slot].major == TW_MN_MAJOR,
               has_taps = is_mn_major && slot == TW_A && job->window_rank;
    if (has_taps) whole |= job->m_axes[0] * tw_element_bytes(made);
    const int widest = (int)tw_min(whole & -whole, 128),
              usual = is_mn_major && !has_taps && widest < 64 && whole > 32 ? 128 : widest;
    const int swizzle = TW_INFER(search, of[slot].swizzle, usual > 16 ? usual : 0);
    TW_REQUIRE(search, swizzle == 0 || swizzle == 32 || swizzle == 64 || swizzle == 128,
               "a swizzle is 0, 32, 64 or 128, not %d", swizzle);
    const boxes box = boxes_of(made, slot);
    TW_REQUIRE(search, box.width <= widest || (is_mn_major && !has_taps),
               "lines of %d bytes do not divide the stage's k or a tap's channels", box.width);
    TW_REQUIRE(search, slot == TW_A || made->multicast != 2 || box.lines % 16 == 0,
               "multicast=2 needs n to be a multiple of 16");
    return true;
}

bool tw_decide_ring(tw_search *search, int left, int room) {
    const tw_blueprint *made = &search->made;
    const int k_bytes = made->k * tw_element_bytes(made);
    TW_REQUIRE(search, k_bytes % 32 == 0 && made->k <= 256 && rows_of(made, left) <= 256,
               "k=%d is no multiple of 32 bytes, or a side of the tile is past TMA's 256", made->k);
    TW_REQUIRE(search,
               (!promotes(search->job, made) && !tw_record_bytes(search->job, made)) ||
                   made->k == tw_usual_stage_k(search),
               "quantized operands and exact fp8 sums need k=%d", tw_usual_stage_k(search));
    if (!decide_swizzle(search, TW_A) || !decide_swizzle(search, TW_B)) return false;
    const int bytes = tw_stage_bytes(search->job, made);
    const int forced = search->forced.of[TW_B].stages;
    const int stages =
        TW_INFER(search, of[TW_A].stages, forced != TW_UNSET ? forced : tw_min(tw_max(room / bytes, 2), 32));
    search->made.of[TW_B].stages = stages;
    TW_REQUIRE(search, stages >= 2, "a ring needs 2 stages or more");
    return true;
}

int tw_sum_registers(const tw_job *job, const tw_blueprint *blueprint, int left, int warps) {
    const int sums = blueprint->m * blueprint->n / (32 * warps),
              product = promotes(job, blueprint) ? rows_of(blueprint, !left) / 2 : 0;
    const int scales = has_scales(job, blueprint) ? 12 + 4 * right_scales(job, blueprint, left) : 0;
    return sums + product + scales + (tw_record_bytes(job, blueprint) ? 48 : 0);
}

bool tw_check_sums(tw_search *search, int left, int warps, int registers) {
    const tw_blueprint *made = &search->made;
    const int right = rows_of(made, !left), unit = search->job->sum_type == TW_I32 && right > 32 ? 16 : 8;
    TW_REQUIRE(search, warps == 4 || warps == 8, "a tile is multiplied by 4 or 8 warps, not %d", warps);
    TW_REQUIRE(search, rows_of(made, left) % (16 * warps) == 0, "%c=%d is no multiple of %d, for %d warps",
               "mn"[left], rows_of(made, left), 16 * warps, warps);
    TW_REQUIRE(search, right % unit == 0 && right <= 256,
               "wgmma needs %c to be a multiple of %d up to 256, not %d", "nm"[left], unit, right);
    const int needed = tw_sum_registers(search->job, made, left, warps);
    TW_REQUIRE(search, needed <= registers, "the sums take %d registers a thread, and there are %d for them",
               needed, registers);
    return true;
}

/* An SM's tensor cores take half a clock for each column of a wgmma, and its shared memory moves 128 bytes a
 * clock. */
double tw_stage_clocks(const tw_search *search, int left, int64_t busy) {
    const tw_blueprint *made = &search->made;
    const double k_bytes = made->k * tw_element_bytes(made), right = rows_of(made, !left);
    const double wgmmas = rows_of(made, left) / 64.0 * k_bytes / 32;
    const double a = (double)tw_min(made->m, search->job->m) * k_bytes,
                 b = (double)tw_min(made->n, search->job->n) * k_bytes;
    const double math = wgmmas * right / 2, shared = wgmmas * (16 + right / 4) + (a + b) / 256;
    const double l2 = (a + b / (made->multicast == 2 ? 2 : 1)) / fmin(56, 3800.0 / (double)busy);
    const double issue = 40.0 * (boxes_of(made, TW_A).count + boxes_of(made, TW_B).count);
    return fmax(fmax(math, shared), fmax(l2, issue)) + 0.06 * (shared + l2);
}

double tw_memory_seconds(const tw_search *search) {
    double bytes = 0;
    const uint64_t slots = ((2u << tw_last_output(search->job)) - 1) | tw_input_slots(search->job);
    for (int slot = 0; slots >> slot; slot++)
        bytes += slots >> slot & 1 ? tw_view_bytes(search->job, slot) : 0;
    return bytes / (0.9 * search->chip->bytes_per_second);
}

static const char *wgmma_type_name(tw_type type) { return type == TW_I8 ? "s8" : tw_type_name(type); }

static void define_wgmma(const tw_job *job, const tw_blueprint *blueprint, int left, tw_text *text) {
    const tw_supply *a = &blueprint->of[left], *b = &blueprint->of[!left];
    const int n = rows_of(blueprint, !left), sums = n / 2, bytes = tw_element_bytes(blueprint);
    const bool is_integer = job->sum_type == TW_I32;
    tw_print(text, "#define WGMMA_N %d\n#define WGMMA_A %d\n#define WGMMA_B %d\n", n, a->type, b->type);
    tw_print(text, "#define WGMMA_A_TRANSPOSED %d\n#define WGMMA_B_TRANSPOSED %d\n", a->major, b->major);
    tw_print(text, "#define WGMMA_SUM(sum) \"+%c\"(sum)\n#define WGMMA_SUMS(sums)", is_integer ? 'r' : 'f');
    for (int i = 0; i < sums; i++) tw_print(text, "%s WGMMA_SUM((sums)[%d])", i ? "," : "", i);
    const int words = tw_record_bytes(job, blueprint) ? 4 : 1; /* the left operand's */
    tw_print(text, "\n#define WGMMA_TEXT \"{.reg .pred p; setp.ne.b32 p, %%%d, 0; ", sums + words + 1);
    tw_print(text, "wgmma.mma_async.sync.aligned.m64n%dk%d.%s.%s.%s {", n, 32 / bytes,
             is_integer ? "s32" : "f32", wgmma_type_name((tw_type)a->type),
             wgmma_type_name((tw_type)b->type));
    for (int i = 0; i < sums; i++) tw_print(text, "%s%%%d", i ? ", " : "", i);
    if (words == 4)
        tw_print(text, "}, {%%%d, %%%d, %%%d, %%%d}", sums, sums + 1, sums + 2, sums + 3);
    else
        tw_print(text, "}, %%%d", sums);
    tw_print(text, ", %%%d, p%s", sums + words, is_integer ? "" : ", 1, 1");
    if (bytes == 2 && words == 1) tw_print(text, ", %d", a->major);
    if (bytes == 2) tw_print(text, ", %d", b->major);
    tw_print(text, ";}\"\n");
}

/* TMA fills lines past the edge slowly, so a box has no more lines than the operand has rows. What the stage
 * held before then reaches only sums that are not stored. */
static void map_operand(const tw_job *job, const tw_blueprint *blueprint, int slot, int offset,
                        tw_pass *pass) {
    const tw_supply *supply = &blueprint->of[slot];
    const boxes box = boxes_of(blueprint, slot);
    const char name = "AB"[slot];
    tw_print(&pass->text,
             "#define %c_OFFSET %d\n#define %c_WIDTH %d\n#define %c_BOXES %d\n#define %c_BOX_BYTES %d\n",
             name, offset, name, box.width, name, box.count, name, box.lines * box.width);
    if (slot == TW_B && tw_record_bytes(job, blueprint)) {
        pass->geometry.stage_bytes += blueprint->n / TW_RECORD_ROWS * tw_record_bytes(job, blueprint);
        return;
    }
    const int peers = slot == TW_B ? pass->geometry.multicast : 1;
    const bool may_shrink = supply->major == TW_K_MAJOR && peers == 1;
    const int lines = may_shrink ? (int)tw_min(box.lines, slot == TW_A ? job->m : job->n) : box.lines;
    tw_mapped *mapped = &pass->maps[pass->map_count++];
    mapped->slot = slot;
    tw_map_view(job, slot, supply->major, &mapped->layout);
    mapped->layout.type = (tw_type)supply->type;
    mapped->layout.swizzle = supply->swizzle;
    mapped->layout.box[0] = box.width / tw_element_bytes(blueprint);
    *(slot == TW_A && job->window_rank ? &mapped->layout.pixels : &mapped->layout.box[1]) = lines / peers;
    pass->geometry.stage_bytes += box.count * lines * box.width;
}

/* A view that is touched once and would push the others out of L2 is better not kept. */
static uint32_t streamed_slots(const tw_chip *chip, const tw_job *job, const tw_blueprint *blueprint) {
    const bool is_once[] = {job->n <= blueprint->n, job->m <= blueprint->m, true, true};
    uint32_t slots = 0;
    for (int slot = 0; slot <= tw_last_output(job); slot++) {
        const double kept = (double)chip->l2_bytes / (slot <= TW_B ? 4 : 1);
        const bool is_shared = job->batches > 1 && job->views[slot].batch[0] == 0;
        slots |= (uint32_t)(is_once[slot] && !is_shared && tw_view_bytes(job, slot) > kept) << slot;
    }
    return slots;
}

void tw_configure_ring(const tw_chip *chip, const tw_job *job, const tw_blueprint *blueprint, int left,
                       int ring_offset, tw_pass *pass) {
    tw_open_pass(pass, tw_routine_name(blueprint->routine), job, blueprint->out_vector);
    tw_blueprint compiled = *blueprint;
    compiled.of[TW_A].stages = compiled.of[TW_B].stages = TW_UNSET;
    tw_define_blueprint(&compiled, &pass->text);

    geometry *g = &pass->geometry;
    g->stages = blueprint->of[TW_A].stages;
    g->multicast = blueprint->multicast == 2 ? 2 : 1;
    g->streamed_slots = streamed_slots(chip, job, blueprint);
    if (has_filter_along_k(job)) g->k_axes[0] = tw_divisor(tw_round_up(job->k_axes[0], blueprint->k));
    tw_schedule_slices(pass, job, tw_steps(job, blueprint), blueprint->split, blueprint->cluster);
    map_operand(job, blueprint, TW_A, 0, pass);
    map_operand(job, blueprint, TW_B, boxes_of(blueprint, TW_A).bytes, pass);
    pass->shape.shared_bytes = ring_offset + g->stages * tw_stage_bytes(job, blueprint);

    const int warps = left == TW_A ? blueprint->warps_m : blueprint->warps_n;
    tw_print(&pass->text, "#define RING_OFFSET %d\n#define STAGE_BYTES %d\n#define K_IS_FILTER %d\n",
             ring_offset, tw_stage_bytes(job, blueprint), has_filter_along_k(job));
    tw_print(&pass->text, "#define LEFT %d\n#define REPEATS %d\n#define PROMOTE %d\n", left,
             rows_of(blueprint, left) / (16 * warps), promotes(job, blueprint));
    tw_print(&pass->text, "#define RIGHT_SCALES %d\n#define RECORD_BYTES %d\n",
             right_scales(job, blueprint, left), tw_record_bytes(job, blueprint));
    define_wgmma(job, blueprint, left, &pass->text);
}
