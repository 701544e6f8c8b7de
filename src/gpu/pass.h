/* One kernel launch of a step, with all that can be known of it before the addresses are. */
#pragma once
#include "gpu/contract.h"
#include "gpu/job.h"
#include "gpu/launch.h"

enum { SLOTS = TW_MAX_SLOTS }; /* for the host, a geometry has room for all */
#include "shared/geometry.h"

/* A view that the kernel reaches through a tensor map, whose address is an offset from the view's own. */
typedef struct tw_mapped {
    int slot;
    tw_map_layout layout;
} tw_mapped;

typedef struct tw_pass {
    const char *kernel; /* as given to tw_open_pass() */
    tw_text text;       /* the #defines that come before its file */
    const tw_module *module;
    tw_launch_shape shape;
    geometry geometry;
    int slots;
    uint64_t buffers; /* a bit for each slot that is passed as one */
    int forms[TW_MAX_SLOTS];
    tw_location locations[TW_MAX_SLOTS];
    size_t own_size;
    _Alignas(8) char own[128]; /* the routine's own arguments: see TW_PASS_ARGUMENTS() */
    int map_count;
    tw_mapped maps[TW_FIRST_INPUT + 1]; /* one is for a gate */
} tw_pass;

/* The passes of a step, in the order of their launches, and the scratch memory that they share. */
typedef struct tw_passes {
    int count;
    tw_pass at[8];
    int64_t scratch_bytes;
    double seconds; /* that the planner expects them to take */
} tw_passes;

/* Gives a pass the struct that its kernel takes after the buffers and before any tensor maps. */
#define TW_PASS_ARGUMENTS(pass, arguments)                                                                   \
    do {                                                                                                     \
        _Static_assert(sizeof(arguments) <= sizeof((pass)->own), "a routine's arguments must fit");          \
        memcpy((pass)->own, &(arguments), (pass)->own_size = sizeof(arguments));                             \
    } while (0)

/* `kernel` is a file of kernels/ less its ".c", and the function there has the file's name. Fills in what the
 * job alone decides, and defines the PROBLEM_CONTRACT. */
void tw_open_pass(tw_pass *pass, const char *kernel, const tw_job *job, int out_vector);
/* Walks tiles of `rows` by `cols`, in bands of `band` of them. Returns their number, or where rows
 * are grouped the most that there can be. Any gate has half of its side. */
int64_t tw_schedule_tiles(tw_pass *pass, const tw_job *job, int rows, int cols, int64_t band);
/* Deals `steps` out to the `split` slices of k, of which `cluster` share a batch. */
void tw_schedule_slices(tw_pass *pass, const tw_job *job, int64_t steps, int split, int cluster);
/* After that, cuts a slice, whose steps have `step_terms` each, into runs that each start from zero in an
 * `accumulator`. False if the slice can be summed in one piece. */
bool tw_schedule_runs(tw_pass *pass, const tw_job *job, int step_terms, tw_type accumulator);
/* Whether an output is so narrow that its expression may use the hardware's approximations. */
bool tw_may_approximate(const tw_job *job, int slot);
enum { TW_MOST_INLINED_INSTRUCTIONS = 150 };
/* Whether an output's expression is so long that a kernel calls it, and does not inline it. */
bool tw_expression_is_called(const tw_job *job, int slot);
/* A scheme as an initializer in C. */
tw_text tw_scheme_code(const tw_scheme *scheme);
/* For shared/codebooks.h, if either scheme needs them. */
void tw_define_codebooks(tw_text *text, tw_scheme a, tw_scheme b);
divisor tw_divisor(int64_t value);
/* The batch axes that kernels tell apart: at least one. */
int tw_batch_rank(const tw_job *job);

tw_status tw_compile_pass(tw_gpu *gpu, tw_pass *pass);
tw_status tw_launch_pass(const tw_step *step, const tw_pass *pass, const tw_binding *bindings, void *scratch,
                         void *stream, bool runs_beside);
