/* The routine for the largest elements of rows: see kernels/top_k/. A few long rows are cut into `split`
 * slices, whose best meet in scratch. */
#include "gpu/routines/routine.h"
#include "top_k/contract.h"

enum { USUAL_THREADS = 128, USUALLY_HELD = 8, MOST_HELD_WORDS = 32, BLOCKS_A_PROCESSOR = 8 };

/* How a pass takes rows of some length. */
typedef struct teams {
    int threads, team, held, most_k, entry_words, shared_bytes;
} teams;

static int power_of_two_from(int64_t least, int most) {
    int power = 1;
    while (power < least && 2 * power <= most) power *= 2;
    return power;
}

/* With twice k threads, the threshold lets few more than k entries pass. */
static teams teams_for(const tw_chip *chip, const tw_job *job, int64_t length) {
    const int64_t k = job->k;
    teams t = {.threads = power_of_two_from(USUAL_THREADS, chip->max_threads),
               .most_k = power_of_two_from(k, TW_MOST_SELECTED),
               .entry_words = tw_bytes(job->views[TW_A].type) == 8 || job->n > INT32_MAX ? 2 : 1};
    t.team = power_of_two_from(tw_min(tw_max(2 * k, tw_ceil_div(length, USUALLY_HELD)), length), t.threads);
    for (t.held = power_of_two_from(tw_ceil_div(length, t.team), MOST_HELD_WORDS / t.entry_words);;
         t.held /= 2) {
        const int entries = t.threads / t.team * TEAM_ENTRIES(t.team, t.held, t.most_k);
        t.shared_bytes = entries * t.entry_words * (int)sizeof(u64) + t.threads * (int)sizeof(i32);
        if (t.shared_bytes <= chip->shared_per_block || t.held == 1) return t;
    }
}

/* Whole chunks. */
static int64_t slice_length(teams t, int64_t n, int64_t split) {
    return tw_round_up(tw_ceil_div(n, split), t.team * t.held);
}

static bool decide(tw_search *search) {
    const tw_job *job = search->job;
    const tw_chip *chip = search->chip;
    const teams t = teams_for(chip, job, job->n);
    TW_REQUIRE(search, t.team >= job->k && t.shared_bytes <= chip->shared_per_block,
               "k=%d needs blocks of %d threads, with %d bytes of shared memory", (int)job->k, t.most_k,
               t.shared_bytes);
    const int64_t wanted = tw_min(tw_max(BLOCKS_A_PROCESSOR * chip->processors / job->m, 1), 4096);
    TW_INFER(search, split, tw_ceil_div(job->n, slice_length(t, job->n, wanted)));
    search->seconds =
        (double)job->m * (double)job->n * tw_bytes(job->views[TW_A].type) / chip->bytes_per_second;
    return true;
}

/* Returns the number of slices, which is at most `split`. */
static int64_t add_pass(const tw_chip *chip, tw_job *job, int64_t length, int split, tw_passes *passes) {
    const teams t = teams_for(chip, job, length);
    const top_k_arguments own = {length, slice_length(t, length, split)};
    const int64_t slices = tw_ceil_div(length, own.slice);
    if (slices > 1) {
        job->views[TW_B] = (tw_view){TW_U64, TW_MAX_ALIGNMENT};
        job->locations[TW_B] = (tw_location){TW_SCRATCH};
        passes->scratch_bytes = job->m * slices * job->k * t.entry_words * (int64_t)sizeof(u64);
    }
    tw_pass *pass = &passes->at[passes->count++];
    tw_open_pass(pass, "top_k/top_k", job, 1);
    TW_DEFINE(&pass->text, TOP_K_CONTRACT, .THREADS = t.threads, .SHARED_BYTES = t.shared_bytes,
              .TEAM = t.team, .HELD = t.held, .MOST_K = t.most_k, .ENTRY_WORDS = t.entry_words,
              .WRITES_ENTRIES = slices > 1, .READS_ENTRIES = passes->count > 1);
    TW_PASS_ARGUMENTS(pass, own);
    pass->shape.blocks[0] = tw_ceil_div(job->m, t.threads / t.team), pass->shape.blocks[1] = slices;
    pass->shape.threads = t.threads, pass->shape.shared_bytes = t.shared_bytes;
    return slices;
}

static void configure(const tw_chip *chip, tw_job *job, const tw_blueprint *blueprint, tw_passes *passes) {
    const int64_t slices = add_pass(chip, job, job->n, blueprint->split, passes);
    if (slices > 1) add_pass(chip, job, slices * job->k, 1, passes);
}

const tw_routine tw_selection = {decide, configure, TW_SELECTION};
