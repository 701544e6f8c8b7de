/* Attention with every microkernel that can serve it, against plain loops in f64, and on other numbers of
 * threads against its own bits.
 *
 * This program needs no test library, so that it also runs under emulation. Its argument multiplies the
 * number of cases. TILEWRIGHT_ISA chooses the vector loops. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/isa/isa.h"
#include "shared/numbers.h"

enum { CASES = 40 };

static uint64_t seed = 1;

static int64_t between(int64_t least, int64_t most) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return least + (int64_t)((seed >> 33) % (uint64_t)(most - least + 1));
}

static bool one_in(int64_t count) { return between(1, count) == 1; }
#define ONE_OF(...)                                                                                          \
    ((const int64_t[]){__VA_ARGS__})[between(0, TW_COUNT(((const int64_t[]){__VA_ARGS__})) - 1)]

#define CHECK(condition, ...)                                                                                \
    do {                                                                                                     \
        if (!(condition)) printf("FAILED: " __VA_ARGS__), printf("\n"), exit(1);                             \
    } while (0)

/* ---- Tensors ---- */

/* [batch, heads, positions, width], and contiguous. */
typedef struct array {
    tw_tensor tensor;
    int64_t shape[4], count;
    double *values; /* of an output, those that are wanted */
} array;

static void *allocate(int64_t bytes) {
    void *memory = calloc((size_t)tw_max(bytes, 1), 1);
    if (!memory) abort();
    return memory;
}

static void make(array *x, tw_type type, int64_t batches, int64_t heads, int64_t positions, int64_t width) {
    *x = (array){.shape = {batches, heads, positions, width}, batches * heads * positions * width};
    x->tensor = (tw_tensor){allocate(x->count * TYPE_BYTES(type)), type, 4, x->shape};
    x->values = allocate(x->count * 8);
}

static double element(const array *x, int64_t i) {
    return decode_f64(x->tensor.type, load_code(x->tensor.type, x->tensor.data, i));
}

static void put(array *x, int64_t i, double value) {
    store_code(x->tensor.type, x->tensor.data, i, encode_f64(x->tensor.type, value));
    x->values[i] = element(x, i);
}

static double *line_of(const array *x, int64_t batch, int64_t head, int64_t position) {
    return x->values + ((batch * x->shape[1] + head) * x->shape[2] + position) * x->shape[3];
}

/* ---- Calls ---- */

enum { Q, K, V, DY, BIAS, Y, LSE, DQ, DK, DV, ARRAYS };
typedef enum form { FULL, CAUSAL, WINDOW, STRIPES, CAPPED, BIASED, FORMS } form;

typedef struct trial {
    array at[ARRAYS];
    form form;
    double scale;
    int32_t lengths[2];
    tw_tensor lengths_tensor;
    tw_input bias;
    tw_attention_args args;
} trial;

typedef struct extents {
    int64_t batches, heads, kv_heads, queries, keys, d, dv;
} extents;

static void make_trial(trial *t, extents n, tw_type type, tw_type cached, form kind) {
    static const char *const masks[FORMS] = {
        [WINDOW] = "row - col < 70", [STRIPES] = "(col // 40 + head) % 3 != 1"};
    static const char *const scores[FORMS] = {[CAPPED] = "2 * tanh(acc / 2)", [BIASED] = "acc + bias"};
    make(&t->at[Q], type, n.batches, n.heads, n.queries, n.d),
        make(&t->at[DQ], TW_F32, n.batches, n.heads, n.queries, n.d);
    make(&t->at[K], cached, n.batches, n.kv_heads, n.keys, n.d),
        make(&t->at[DK], TW_F32, n.batches, n.kv_heads, n.keys, n.d);
    make(&t->at[V], cached, n.batches, n.kv_heads, n.keys, n.dv),
        make(&t->at[DV], TW_F32, n.batches, n.kv_heads, n.keys, n.dv);
    make(&t->at[DY], type, n.batches, n.heads, n.queries, n.dv),
        make(&t->at[Y], TW_F32, n.batches, n.heads, n.queries, n.dv);
    make(&t->at[LSE], TW_F32, n.batches, n.heads, n.queries, 1), t->at[LSE].tensor.rank = 3;
    make(&t->at[BIAS], TW_F32, kind == BIASED, n.heads, n.queries, n.keys);
    for (array *x = t->at; x < t->at + Y; x++)
        for (int64_t i = 0; i < x->count; i++) put(x, i, (double)between(-1000, 1000) / 700);
    for (int64_t b = 0; b < n.batches; b++) {
        t->lengths[b] = (int32_t)(one_in(3) ? between(0, n.keys) : n.keys);
        for (array *x = t->at + K; x <= t->at + V; x++)
            for (int64_t h = 0; h < n.kv_heads; h++)
                for (double *at = line_of(x, b, h, t->lengths[b]); at < line_of(x, b, h, n.keys); at++)
                    put(x, at - x->values, NAN);
    }
    t->form = kind, t->scale = (float)((one_in(6) ? -2 : 2) / sqrt((double)n.d));
    t->lengths_tensor = (tw_tensor){t->lengths, TW_I32, 1, t->at[Q].shape};
    t->bias = (tw_input){"bias", &t->at[BIAS].tensor};
    t->args = (tw_attention_args){&t->at[Q].tensor,
                                  &t->at[K].tensor,
                                  &t->at[V].tensor,
                                  &t->at[Y].tensor,
                                  &t->at[LSE].tensor,
                                  .scale = tw_f32((float)t->scale),
                                  scores[kind],
                                  masks[kind],
                                  &t->bias,
                                  kind == BIASED,
                                  .causal = kind == CAUSAL || kind == WINDOW || kind == CAPPED,
                                  .k_lengths = &t->lengths_tensor};
}

static void discard(trial *t) {
    for (array *x = t->at; x < t->at + ARRAYS; x++) free(x->tensor.data), free(x->values);
}

static tw_status run_backward(trial *t) {
    tw_attention_args args = t->args;
    args.d_out = &t->at[DY].tensor, args.dq = &t->at[DQ].tensor, args.dk = &t->at[DK].tensor,
    args.dv = &t->at[DV].tensor;
    return tw_attention_backward(&args);
}

static tw_status run_both(trial *t, int threads) {
    tw_set_threads(threads, NULL, NULL);
    for (array *x = t->at + Y; x < t->at + ARRAYS; x++) memset(x->tensor.data, 0xff, (size_t)x->count * 4);
    TW_TRY(tw_attention(&t->args));
    return run_backward(t);
}

/* ---- What is wanted ---- */

static double dot(const double *a, const double *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += a[i] * b[i];
    return sum;
}

static void add_scaled(double *to, double factor, const double *from, int64_t count) {
    for (int64_t i = 0; i < count; i++) to[i] += factor * from[i];
}

/* `scores` has room for a row. */
static void expect_row(const trial *t, int64_t b, int64_t h, int64_t i, double *scores) {
    const array *at = t->at;
    const int64_t d = at[K].shape[3], dv = at[V].shape[3], g = h / (at[Q].shape[1] / at[K].shape[1]);
    const int64_t keys = t->lengths[b], row = i + keys - at[Q].shape[2];
    const double *q = line_of(&at[Q], b, h, i), *dy = line_of(&at[DY], b, h, i);
    double *y = line_of(&at[Y], b, h, i), total = 0;
    for (int64_t j = 0; j < keys; j++) {
        const double acc = t->scale * dot(q, line_of(&at[K], b, g, j), d);
        const bool is_hidden = (t->args.causal && j > row) || (t->form == WINDOW && row - j >= 70) ||
                               (t->form == STRIPES && (j / 40 + h) % 3 == 1);
        scores[j] = is_hidden           ? -INFINITY
                    : t->form == CAPPED ? 2 * tanh(acc / 2)
                    : t->form == BIASED ? acc + line_of(&at[BIAS], 0, h, i)[j]
                                        : acc;
        total += exp(scores[j]);
    }
    *line_of(&at[LSE], b, h, i) = log(total);
    for (int64_t j = 0; j < keys && total > 0; j++)
        add_scaled(y, exp(scores[j]) / total, line_of(&at[V], b, g, j), dv);
    const double delta = dot(dy, y, dv);
    for (int64_t j = 0; j < keys; j++) {
        if (scores[j] == -INFINITY) continue;
        const double weight = exp(scores[j]) / total;
        const double slope = t->form == CAPPED ? 1 - scores[j] * scores[j] / 4 : 1;
        const double d_score = weight * (dot(dy, line_of(&at[V], b, g, j), dv) - delta) * slope * t->scale;
        add_scaled(line_of(&at[DV], b, g, j), weight, dy, dv);
        add_scaled(line_of(&at[DK], b, g, j), d_score, q, d);
        add_scaled(line_of(&at[DQ], b, h, i), d_score, line_of(&at[K], b, g, j), d);
    }
}

static void expect(const trial *t) {
    const int64_t *shape = t->at[Q].shape;
    double *scores = allocate(t->at[K].shape[2] * 8);
    for (int64_t row = 0; row < t->at[LSE].count; row++)
        expect_row(t, row / shape[2] / shape[1], row / shape[2] % shape[1], row % shape[2], scores);
    free(scores);
}

/* The greatest error, over the greatest magnitude or `least`. It is a NaN if any element is. */
static double error_of(const array *x, double least) {
    double error = 0, largest = least;
    for (int64_t i = 0; i < x->count; i++) {
        if (element(x, i) == x->values[i]) continue;
        if (isnan(element(x, i))) return NAN;
        error = fmax(error, fabs(element(x, i) - x->values[i])), largest = fmax(largest, fabs(x->values[i]));
    }
    return error / largest;
}

/* ---- Tests ---- */

static void try_once(const tw_microkernel *kernel) {
    const unsigned long long start = seed;
    extents n = {between(1, 2), .kv_heads = between(1, 2), one_in(2) ? between(1, 5) : between(0, 150),
                 between(0, one_in(2) ? 70 : 600)};
    n.heads = n.kv_heads * between(1, 4);
    n.d = one_in(3) ? between(1, 70) : ONE_OF(16, 32, 64, 80), n.dv = one_in(2) ? n.d : between(1, 40);
    if (one_in(12))
        n.d = ONE_OF(1, 224, 256), n.dv = ONE_OF(32, 256), n.queries %= 20, n.keys = between(0, 1000);
    const tw_type type = kernel->left == TW_BF16 ? TW_BF16 : (tw_type)ONE_OF(TW_F32, TW_F16, TW_BF16);
    trial t;
    make_trial(&t, n, type, one_in(5) ? TW_E4M3 : type, (form)between(0, FORMS - 1));
    char blueprint[64];
    (void)snprintf(blueprint, sizeof blueprint, "kernel=%s kc=%d", kernel->name, 32 * (int)between(1, 8));
    t.args.blueprint = blueprint, t.args.batch_invariant = one_in(5);
    CHECK(run_both(&t, 1) == TW_OK, "seed %llu, %s: %s", start, blueprint, tw_last_error());
    expect(&t);
    void *first[ARRAYS];
    for (int i = Y; i < ARRAYS; i++) {
        const double error = error_of(&t.at[i], 1);
        const double bound = kernel->left == TW_BF16 && i != LSE ? 0x1p-6 : 2e-5;
        CHECK(error <= bound, "seed %llu, %s: array %d is off by %g", start, blueprint, i, error);
        first[i] = memcpy(allocate(t.at[i].count * 4), t.at[i].tensor.data, (size_t)t.at[i].count * 4);
    }
    CHECK(run_both(&t, (int)ONE_OF(2, 3, 9)) == TW_OK, "seed %llu, %s: %s", start, blueprint,
          tw_last_error());
    for (int i = Y; i < ARRAYS; i++) {
        CHECK(!memcmp(first[i], t.at[i].tensor.data, (size_t)t.at[i].count * 4),
              "seed %llu, %s: array %d depends on the threads", start, blueprint, i);
        free(first[i]);
    }
    discard(&t);
}

/* With q = 0 the terms of a sum are all alike, and rounding them one after another would drift. */
static void long_sums_do_not_drift(int64_t queries, int64_t keys, bool batch_invariant) {
    trial t;
    make_trial(&t, (extents){1, 1, 1, queries, keys, 1, 1}, TW_F32, TW_F32, FULL);
    t.lengths[0] = (int32_t)keys, t.args.batch_invariant = batch_invariant,
    t.args.blueprint = "kc=32 split=1";
    for (int64_t i = 0; i < queries; i++) put(&t.at[Q], i, 0), put(&t.at[DY], i, 0.7);
    for (int64_t j = 0; j < keys; j++)
        put(&t.at[K], j, j % 2 ? 0.3 : -0.3), put(&t.at[V], j, j % 2 ? 1.3 : 0.1);
    CHECK(run_both(&t, 2) == TW_OK, "%s", tw_last_error());
    expect(&t);
    for (int i = Y; i < ARRAYS; i++)
        CHECK(error_of(&t.at[i], 1e-9) < 2e-5, "%d x %d: array %d is off by %g", (int)queries, (int)keys, i,
              error_of(&t.at[i], 1e-9));
    discard(&t);
}

static bool stop(void) { return true; }

/* These calls would take minutes or hours. */
static void long_calls_can_be_interrupted(int64_t queries, int threads) {
    static float inputs[256], outputs[1 << 10][256];
    const int64_t q_shape[] = {1, 1, queries, 256}, k_shape[] = {1, 1, 1 << 30, 256},
                  repeated[] = {0, 0, 0, 1};
    const tw_tensor q = {inputs, TW_F32, 4, q_shape, repeated}, k = {inputs, TW_F32, 4, k_shape, repeated};
    const tw_tensor y = {outputs, TW_F32, 4, q_shape};
    tw_set_threads(threads, NULL, NULL);
    tw_set_interrupt(stop);
    CHECK(tw_attention(&(tw_attention_args){&q, &k, &k, &y}) == TW_ERR_INTERRUPTED, "it was not interrupted");
    tw_set_interrupt(NULL);
}

int main(int count, char **arguments) {
    const long cases = CASES * (count > 1 ? strtol(arguments[1], NULL, 10) : 1);
    for (int i = 0; i < tw_best_isa()->microkernel_count; i++) {
        const tw_microkernel *kernel = tw_microkernel_at(i);
        if ((kernel->form != TW_FORM_OUTER && kernel->form != TW_FORM_MATRIX) || kernel->sum != TW_F32 ||
            64 % kernel->nr || kernel->lanes < tw_best_isa()->attention->lanes)
            continue;
        if (!tw_ask_to_use(kernel)) {
            printf("(%s is skipped: the system denies it) ", kernel->name);
            continue;
        }
        printf("%s ", kernel->name), (void)fflush(stdout);
        for (long done = 0; done < cases; done++) try_once(kernel);
    }
    long_sums_do_not_drift(1, 1 << 19, false), long_sums_do_not_drift(1, 1 << 19, true),
        long_sums_do_not_drift(1 << 19, 2, false);
    long_calls_can_be_interrupted(1, 1), long_calls_can_be_interrupted(1 << 10, 2);
    printf("\nEach passed %ld cases\n", cases);
    return 0;
}
