/* What follows from a blueprint for loops.c: what is packed, where sums lie, and a workspace's parts. */
#include <stdlib.h>

#include "core/types.h"
#include "cpu/block.h"
#include "cpu/patches.h"

/* ---- Which microkernels can serve ---- */

/* Whether an operand may be multiplied as `type`. */
static bool fits(const tw_problem *problem, const tw_operand *operand, tw_type type) {
    const tw_type own = problem->views[operand->slot].type;
    if (type == problem->sum_type || (type == TW_I32 && tw_may_sum_in(problem, TW_I32))) return true;
    if (operand->has_prologue) return false;
    if (type == TW_BF16 && own != TW_UE8M0 && (operand->size == 1 || own == TW_FLEX32)) return true;
    return type == own || (type == TW_I16 && operand->size == 1);
}

static int64_t k_stride(const tw_operand *operand) { return operand->along.axes[0].stride; }
static int64_t line_stride(const tw_operand *operand) { return operand->across.axes[0].stride; }

static bool suits_left(const tw_cpu_step *step, const tw_microkernel *kernel, const tw_operand *left) {
    if (kernel->form == TW_FORM_LANES) return left->type == kernel->left;
    if (kernel->form == TW_FORM_PATCHES) return false;
    if (!tw_lies_as(left, kernel->left) || step->problem.k % kernel->granule != 0) return false;
    if (kernel->form == TW_FORM_MATRIX && left->lines % kernel->mr != 0) return false;
    return k_stride(left) == 1 || kernel->form == TW_FORM_AXPY ||
           (kernel->form == TW_FORM_OUTER && kernel->granule == 1);
}

static bool suits_right(const tw_microkernel *kernel, const tw_operand *right) {
    if (!tw_lies_as(right, kernel->right)) return false;
    return kernel->form == TW_FORM_DOT ? k_stride(right) == 1
                                       : kernel->granule == 1 && line_stride(right) == 1;
}

/* The gate, if it will take this operand's place, and otherwise the operand itself. */
static const tw_operand *stand_in(const tw_cpu_step *step, const tw_operand *operand) {
    return step->problem.gate && operand->slot == TW_B ? &step->operands[TW_GATE_OPERAND] : operand;
}

static bool left_can_stay(const tw_cpu_step *step, const tw_microkernel *kernel, const tw_operand *left) {
    return suits_left(step, kernel, left) && suits_left(step, kernel, stand_in(step, left));
}

static bool right_can_stay(const tw_cpu_step *step, const tw_microkernel *kernel, const tw_operand *right) {
    return suits_right(kernel, right) && suits_right(kernel, stand_in(step, right));
}

const char *tw_cpu_kernel_refusal(const tw_cpu_step *step, const tw_microkernel *kernel, bool swap) {
    const tw_problem *problem = &step->problem;
    const tw_operand *left = &step->operands[swap], *right = &step->operands[!swap];
    if (tw_is_denied(kernel)) return "the system denies this process the use of AMX";
    if (kernel->form == TW_FORM_GROUPS)
        return "groups kernels serve grouped convolutions with f32 sums and at most 16 outputs to a group";
    if (kernel->form == TW_FORM_LANES ? !step->body->has_lanes_kernels || swap
                                      : step->body->has_lanes_kernels)
        return "lanes kernels, unswapped, serve depthwise convolutions whose channels come last, and no others do";
    if (kernel->form == TW_FORM_PATCHES && (swap || !tw_can_stage(left->problem)))
        return "patches kernels, unswapped, serve convolutions that are no plain products";
    if (kernel->form == TW_FORM_LANES && kernel->left != kernel->sum && left->type != kernel->left)
        return "this lanes kernel needs an image of its own type";
    if (!tw_may_sum_in(problem, kernel->sum) || !fits(problem, left, kernel->left) ||
        !fits(problem, right, kernel->right))
        return "the kernel's types do not hold the operands";
    if (kernel->form == TW_FORM_DOT && !right_can_stay(step, kernel, right))
        return "a dot kernel needs a right operand of its own type, contiguous along k";
    if (kernel->form == TW_FORM_AXPY && !right_can_stay(step, kernel, right))
        return "an axpy kernel needs a right operand of its own type, whose lines lie side by side";
    /* Each element is used too few times to pay for rounding it. */
    if (kernel->form == TW_FORM_DOT && kernel->left == TW_BF16 && left->type != TW_BF16)
        return "this dot kernel needs two operands of bf16";
    return NULL;
}

/* ---- What the depth decides ---- */

static tw_packing packing_of(const tw_cpu_search *search, tw_type type) {
    const int64_t size = (int64_t)tw_type_size(type), word = search->layout.word;
    return (tw_packing){type, size, word, .pitch = search->made.kc * size,
                        .granule = tw_max(search->layout.kernel->granule, word / size)};
}

/* Sums go straight to the output if they can, and otherwise to scratch or, as blocks decide, the workspace.
 */
static void place_sums(const tw_problem *problem, int split, tw_cpu_layout *layout) {
    const tw_view *out = &problem->views[TW_OUT];
    int64_t strides[2] = {0, out->col[0]}; /* by the slot whose lines they follow */
    const bool is_flat = tw_is_flat(TW_AXES, problem->m_axes, out->row, &strides[TW_A]);
    const int64_t across = strides[layout->right->slot], down = strides[layout->left->slot];
    const bool runs_across = across == 1 || layout->right->lines == 1;
    const bool is_plain = out->type == problem->sum_type && problem->exprs[TW_OUT].count == 0 &&
                          problem->views[TW_OUT2].type == TW_NONE;
    layout->sums_in_output = is_plain && is_flat && runs_across && split == 1 && !tw_lists_rows(problem);
    layout->transposes_sums = tw_lists_rows(problem) ? layout->left->slot == TW_B
                                                     : !layout->sums_in_output && across != 1 && down == 1;
    layout->sums_pitch = (layout->sums_in_output ? down : layout->right->lines) * layout->sum_size;
}

/* Transposes want whole vectors of lines, and a gathered strip should stay in L1. A staged one should
 * outweigh the margin that its filter adds, and all the lines of a filter see the same pixels. A depthwise
 * one should seldom cut a row of the image. */
static int64_t usual_strip(const tw_problem *problem, const tw_cpu_layout *layout, int64_t kc) {
    enum { GATHERED_ELEMENTS = 6144, STAGED_ELEMENTS = 24576, WHOLE_FILTER = 21 * TW_USUAL_STRIP };
    const tw_operand *left = layout->left;
    const int64_t usual = TW_USUAL_STRIP;
    if (layout->kernel->form == TW_FORM_PATCHES)
        return problem->is_weight_gradient
                   ? WHOLE_FILTER
                   : tw_round_up(tw_max(usual, tw_min(STAGED_ELEMENTS / kc, 8 * usual)), usual);
    if (layout->kernel->form == TW_FORM_LANES)
        return layout->sums_in_output || layout->right->lines <= TW_LONG_ROW ? 4 * usual : usual;
    const bool is_gathered = !left->is_matrix && left->reads_along_k && !layout->transposes_sums;
    return is_gathered ? tw_max(usual / 2, tw_min(GATHERED_ELEMENTS / kc, 2 * usual)) : usual;
}

bool tw_lay_out_depth(tw_cpu_search *search) {
    const tw_problem *problem = &search->step->problem;
    tw_cpu_layout *layout = &search->layout;
    const tw_microkernel *kernel = layout->kernel;
    const int kc = search->made.kc, split = search->made.split;
    layout->slice = tw_round_up(tw_ceil_div(problem->k, split), kc);
    layout->in_runs = search->step->body->accumulator_size || kernel->sum != problem->sum_type ||
                      (tw_is_float(problem->sum_type) && tw_min(layout->slice, problem->k) > TW_LONGEST_RUN);
    place_sums(problem, split, layout);
    if (search->step->body->finish) layout->sums_in_output = layout->transposes_sums = false;
    const int strip = TW_INFER(search, strip, tw_round_up(usual_strip(problem, layout, kc), kernel->mr));
    const double partials =
        split > 1 ? tw_cpu_outputs(problem) * tw_cpu_turns(problem) * split * (double)layout->sum_size : 0;
    TW_REQUIRE(search, kc % kernel->granule == 0, "kc is no multiple of the kernel's granule");
    TW_REQUIRE(search, strip % kernel->mr == 0, "strip is no multiple of the kernel's rows");
    TW_REQUIRE(search, split == 1 || !problem->groups.slot, "a product of experts cannot be split");
    TW_REQUIRE(search, partials <= TW_CPU_PARTIAL_BYTES,
               "the output is too large to keep a copy for each slice");
    layout->scratch_size = (size_t)partials;
    TW_REQUIRE(search, !layout->in_runs || kc <= TW_LONGEST_RUN, "kc is more than one accumulator can take");
    layout->left_packing = packing_of(search, kernel->left);
    layout->right_packing = packing_of(search, kernel->right);
    layout->right_packing.recode = kernel->recode_right;
    const int64_t copies = kernel->form == TW_FORM_LANES ? kernel->nr : 1;
    layout->left_packing.pitch = tw_padded_pitch(copies * layout->left_packing.pitch);
    return true;
}

/* ---- What the blocks decide ---- */

enum { SHALLOW_KC = 32 }; /* so few rows of the right operand can be streamed from where they lie */

/* Lines that are far apart along k land on few cache sets and many pages. */
static bool is_compact(const tw_operand *operand, int64_t kc) {
    enum { NEAR_BYTES = 256 };
    const int64_t step = llabs(k_stride(operand)) * operand->size;
    return step <= NEAR_BYTES || step * kc <= tw_cache_size(1);
}

/* Lines a multiple of 1 KiB apart share a few sets of L1, and are driven out before they are used again.
 * Lines an odd number of cache lines apart never do. */
static bool left_should_stay(const tw_cpu_blueprint *plan, const tw_microkernel *kernel,
                             const tw_operand *left) {
    const int64_t uses = plan->nc / kernel->nr, pitch = line_stride(left) * left->size;
    switch (kernel->form) {
    case TW_FORM_OUTER: return is_compact(left, plan->kc) && (uses < 8 || pitch % 1024 != 0);
    case TW_FORM_MATRIX: return uses <= 5 || pitch % 128 == 64;
    default: return true;
    }
}

static bool right_should_stay(const tw_cpu_blueprint *plan, const tw_microkernel *kernel,
                              const tw_operand *right) {
    return tw_reads_right_in_place(kernel) || kernel->form == TW_FORM_LANES || is_compact(right, plan->kc) ||
           (plan->kc <= SHALLOW_KC && plan->mc <= 4 * kernel->mr);
}

/* The hardware follows a batch of small matrices by itself, a few long rows, and the whole pixels of a
 * strided depthwise layer. */
static bool should_prefetch(const tw_cpu_blueprint *plan, const tw_cpu_layout *layout, int64_t k) {
    enum { SMALL_ELEMENTS = 4096 };
    const tw_problem *problem = layout->left->problem;
    const bool has_stride = tw_has_gaps(problem) || problem->window[0].m_step > 1;
    if (layout->kernel->form == TW_FORM_LANES && has_stride && plan->nc >= layout->right->lines) return false;
    const bool is_streamed = layout->kernel->form == TW_FORM_OUTER && !plan->pack_right &&
                             plan->kc <= SHALLOW_KC && plan->nc > TW_LONG_ROW;
    if (tw_reads_right_in_place(layout->kernel) || is_streamed) return false;
    return layout->left->lines + layout->right->lines > SMALL_ELEMENTS / tw_max(k, 1);
}

static int64_t left_bytes(const tw_cpu_layout *layout) {
    const tw_cpu_blueprint *plan = &layout->blueprint;
    if (layout->kernel->form == TW_FORM_PATCHES)
        return tw_patches_room(layout->left->problem, tw_min(plan->strip, plan->mc), plan->kc);
    const int64_t lines = layout->kernel->form == TW_FORM_LANES ? layout->kernel->mr : plan->strip;
    return plan->pack_left ? lines * layout->left_packing.pitch + TW_COLLECT_SLACK : 0;
}

/* After the stage come a packed strip, packed right blocks, the sums, a gate's, and a run's accumulators. */
static void share_workspace(const tw_cpu_step *step, tw_cpu_layout *layout) {
    const tw_cpu_blueprint *plan = &layout->blueprint;
    layout->right_packing.width = tw_min(layout->kernel->nr, tw_round_up(plan->nc, layout->kernel->lanes));
    const int64_t right_lines = tw_round_up(plan->nc, layout->right_packing.width);
    const int64_t sums_rows =
        step->problem.k > plan->kc || layout->in_runs || step->body->finish || step->problem.gate
            ? plan->mc
            : tw_min(plan->strip, plan->mc);
    const bool holds_sums = !layout->sums_in_output && plan->split == 1;
    const int turns = tw_cpu_turns(&step->problem);
    const int64_t passes = tw_max(1, layout->slice / plan->kc) * (plan->swap ? 1 : turns);
    if (holds_sums) layout->sums_pitch = tw_padded_pitch(plan->nc * layout->sum_size);
    layout->run_pitch = tw_padded_pitch(plan->nc * tw_max(step->body->accumulator_size, layout->word));
    layout->right_bytes = plan->pack_right ? tw_round_up(right_lines * layout->right_packing.pitch, 64) : 0;
    layout->keeps_right = /* in 5/8 of L2 */
        plan->pack_right && plan->bc == 1 && layout->row_blocks > 1 &&
        (passes == 1 ||
         passes <= tw_min(tw_cache_size(2), TW_WORKSPACE_BYTES / 2) * 5 / 8 / layout->right_bytes);
    layout->left_at = TW_STAGE_AT + (step->operands[TW_A].has_short_runs ? TW_PACKING_BYTES : TW_STAGE_BYTES);
    layout->right_at = layout->left_at + left_bytes(layout);
    layout->sums_at = layout->right_at + layout->right_bytes * (layout->keeps_right ? passes : 1);
    layout->gate_offset = holds_sums ? sums_rows * layout->sums_pitch : (int64_t)layout->scratch_size / turns;
    layout->run_at = layout->sums_at + (holds_sums ? turns * layout->gate_offset : 0);
    layout->workspace_bytes = layout->run_at + (layout->in_runs ? sums_rows * layout->run_pitch : 0);
}

bool tw_lay_out_blocks(tw_cpu_search *search) {
    const tw_cpu_step *step = search->step;
    const tw_cpu_blueprint *plan = &search->made;
    tw_cpu_layout *layout = &search->layout;
    const tw_microkernel *kernel = layout->kernel;
    layout->col_blocks =
        step->body->fit_blocks ? step->body->fit_blocks(search) : tw_ceil_div(layout->right->lines, plan->nc);
    if (layout->col_blocks == 0) return false;
    const bool splits_words = kernel->form == TW_FORM_LANES && layout->left_packing.size < layout->word &&
                              (plan->nc % 2 != 0 || layout->right->lines % 2 != 0);
    const bool left_stays = left_can_stay(step, kernel, layout->left) && !splits_words &&
                            (kernel->form != TW_FORM_MATRIX || plan->mc % kernel->mr == 0);
    const bool right_stays = right_can_stay(step, kernel, layout->right);
    TW_INFER(search, pack_left, !left_stays || !left_should_stay(plan, kernel, layout->left));
    TW_INFER(search, pack_right, !right_stays || !right_should_stay(plan, kernel, layout->right));
    TW_INFER(search, prefetch, should_prefetch(plan, layout, step->problem.k));
    TW_REQUIRE(search, plan->pack_left || left_stays, "the kernel cannot read the left operand as it lies");
    TW_REQUIRE(search, !plan->pack_right || !tw_reads_right_in_place(kernel),
               "a dot or axpy kernel reads the right operand as it lies");
    TW_REQUIRE(search, plan->pack_right || right_stays,
               "the kernel cannot read the right operand as it lies");
    layout->blueprint = *plan;
    layout->row_blocks = tw_ceil_div(layout->left->lines, plan->mc);
    layout->tasks =
        tw_ceil_div(step->problem.batches, plan->bc) * plan->split * layout->row_blocks * layout->col_blocks;
    share_workspace(step, layout);
    TW_REQUIRE(search, layout->workspace_bytes <= TW_WORKSPACE_BYTES,
               "its blocks do not fit a thread's workspace");
    return true;
}

void tw_explain_loops(const tw_cpu_layout *layout, tw_text *text) {
    const tw_cpu_blueprint *plan = &layout->blueprint;
    const char *names[] = {"A", "B"}, *ways[] = {"read where it lies", "packed"};
    tw_print(text, "%s makes tiles of %d lines of %s (%s) by %d lines of %s (%s), %d deep.\n",
             layout->kernel->name, layout->kernel->mr, names[plan->swap], ways[plan->pack_left],
             layout->kernel->nr, names[!plan->swap], ways[plan->pack_right], plan->kc);
    tw_print(text, "tasks: %lld, of %d x %d lines; slices of k: %d; threads: %d\n", (long long)layout->tasks,
             plan->mc, plan->nc, plan->split, layout->threads);
    tw_print(text, "memory: %lld bytes of each thread's workspace, and %zu of scratch\n",
             (long long)layout->workspace_bytes, layout->scratch_size);
    tw_print(text, "The model expects %.3g cycles.\n", layout->cycles);
}
