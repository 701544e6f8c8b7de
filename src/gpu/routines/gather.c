/* The routines that take rows from a table and put them into one: see kernels/gather/. */
#include "gpu/routines/routine.h"

#include "gather/contract.h"

enum { USUAL_THREADS = 128, MOST_LANES = 32, MOST_BLOCKS = 1 << 30 };
enum { MOST_SCANNED = 512 }; /* indices, past which two more launches cost less than comparing all pairs */

static bool decide(tw_search *search) {
    const tw_job *job = search->job;
    const int widest =
        (int)tw_min(tw_widest_vector(job, TW_A, TW_COLS), tw_widest_vector(job, TW_OUT, TW_COLS));
    const int vector = TW_INFER(search, out_vector, widest);
    TW_REQUIRE(search, widest % vector == 0, "out.vector must divide %d", widest);
    search->seconds = 2 * (double)job->m * (double)job->n * tw_bytes(job->views[TW_OUT].type) /
                      search->chip->bytes_per_second;
    return true;
}

/* A row of the table may have axes of m, which come before those of the indices. */
static int64_t parts_of_row(const tw_job *job) {
    int64_t parts = 1;
    for (int i = 0; i < TW_AXES && job->views[TW_OUT].row[i]; i++) parts *= job->m_axes[i];
    return parts;
}

static void add_claims(tw_job *job, int threads, gather_arguments *own, tw_passes *passes) {
    while ((int64_t)1 << own->bucket_bits < 2 * (int64_t)own->indices) own->bucket_bits++;
    const int64_t buckets = (int64_t)1 << own->bucket_bits;
    job->views[TW_OUT2] = (tw_view){TW_U32, TW_MAX_ALIGNMENT};
    job->locations[TW_OUT2] = (tw_location){TW_SCRATCH};
    passes->scratch_bytes = buckets * (int64_t)sizeof(u32);
    for (int clears = 1; clears >= 0; clears--) {
        tw_pass *pass = &passes->at[passes->count++];
        tw_open_pass(pass, "gather/claim_rows", job, 1);
        TW_DEFINE(&pass->text, CLAIM_ROWS_CONTRACT, .THREADS = threads, .CLEARS = clears);
        TW_PASS_ARGUMENTS(pass, *own);
        pass->shape.blocks[0] = tw_ceil_div(clears ? buckets : own->indices, threads);
        pass->shape.threads = threads;
    }
}

static void configure(const tw_chip *chip, tw_job *job, const tw_blueprint *blueprint, tw_passes *passes) {
    const bool puts = job->views[TW_OUT].is_indexed;
    const tw_view *table = &job->views[puts ? TW_OUT : TW_A];
    const int64_t parts = puts ? parts_of_row(job) : 1, indices = job->m / parts;
    const int finds_last = !puts || indices == 1 ? 0 : indices <= MOST_SCANNED ? BY_SCANNING : BY_HASHING;

    int threads = USUAL_THREADS, lanes = 1;
    while (threads > chip->max_threads) threads /= 2;
    const int64_t vectors = job->n / blueprint->out_vector;
    const int64_t wanted = tw_max(vectors, finds_last == BY_SCANNING ? indices / 16 : 1);
    while (lanes < tw_min(wanted, tw_min(threads, MOST_LANES))) lanes *= 2;
    /* A small move waits on latency, and wants all the threads that it can get. */
    const bool is_large = (double)job->m * (double)vectors >= 2048.0 * chip->processors;
    const int repeats = !is_large || vectors <= lanes ? 1 : vectors <= 2 * lanes ? 2 : 4;
    const int64_t bands = tw_ceil_div(job->m, threads / lanes);
    const int64_t pieces = tw_min(tw_ceil_div(vectors, lanes * repeats), MOST_BLOCKS / bands);

    gather_arguments own = {
        job->n,          table->table_rows, table->table_stride, tw_divisor(pieces), tw_divisor(parts),
        (int32_t)indices};
    if (finds_last == BY_HASHING) add_claims(job, threads, &own, passes);
    tw_pass *pass = &passes->at[passes->count++];
    tw_open_pass(pass, "gather/move_rows", job, blueprint->out_vector);
    pass->shape.shared_bytes = finds_last == BY_SCANNING ? threads * (int)sizeof(u32) : 0;
    TW_DEFINE(&pass->text, MOVE_ROWS_CONTRACT, .THREADS = threads, .SHARED_BYTES = pass->shape.shared_bytes,
              .LANES = lanes, .REPEATS = repeats, .PUTS = puts, .FINDS_LAST = finds_last);
    TW_PASS_ARGUMENTS(pass, own);
    pass->shape.blocks[0] = bands * pieces;
    pass->shape.threads = threads;
}

const tw_routine tw_taking = {decide, configure, TW_TAKING}, tw_putting = {decide, configure, TW_PUTTING};
