/* Every microkernel, under random blueprints, layouts and convolutions, against plain loops.
 *
 * Elements are small integers, so every sum is exact. Tensors end at a page that cannot be touched. This
 * program needs no test library, so that it also runs under emulation. Its argument multiplies the number of
 * cases. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/types.h"
#include "cpu/isa/isa.h"
#include "shared/numbers.h"

enum { RANK = 4, CASES = 60 };

static uint64_t seed = 1;

static int64_t between(int64_t least, int64_t most) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return least + (int64_t)((seed >> 33) % (uint64_t)(most - least + 1));
}

static bool one_in(int64_t count) { return between(1, count) == 1; }

/* ---- Tensors ---- */

typedef struct array {
    tw_tensor tensor;
    int64_t shape[RANK], strides[RANK], span;
    double *values; /* by offset */
    char *mapping;
    size_t mapped;
} array;

typedef enum layout { ROW_MAJOR, COLUMN_MAJOR, CHANNELS_LAST } layout;

/* Bytes take all their values, so that a wrong sign or a saturated sum shows. */
static void fill(array *x) {
    const tw_type type = x->tensor.type;
    const int64_t most = type == TW_U8 ? UINT8_MAX : type == TW_I8 ? INT8_MAX : 4;
    const int64_t least = tw_is_unsigned(type) ? 0 : type == TW_I8 ? INT8_MIN : -4;
    for (int64_t i = 0; i < x->span; i++) {
        x->values[i] = (double)between(least, most);
        store_code(type, x->tensor.data, i, encode_f64(type, x->values[i]));
    }
}

/* A tight tensor has no gaps. */
static void make(array *x, tw_type type, const int64_t shape[RANK], layout order, bool is_tight) {
    static const int fastest_first[][RANK] = {{3, 2, 1, 0}, {2, 3, 1, 0}, {1, 3, 2, 0}};
    *x = (array){.span = 1};
    int64_t stride = !is_tight && one_in(3) ? 2 : 1;
    for (int i = 0; i < RANK; i++) {
        const int axis = fastest_first[order][i];
        x->shape[axis] = shape[axis], x->strides[axis] = stride;
        x->span += tw_max(shape[axis] - 1, 0) * stride;
        stride = stride * tw_max(shape[axis], 1) + (is_tight ? 0 : between(0, 2));
    }
    const int64_t page = sysconf(_SC_PAGESIZE), bytes = x->span * (int64_t)tw_type_size(type),
                  room = tw_round_up(bytes, page);
    x->mapped = (size_t)(room + 2 * page);
    x->mapping = mmap(NULL, x->mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    x->values = calloc((size_t)x->span, sizeof(double));
    if (x->mapping == MAP_FAILED || !x->values ||
        mprotect(x->mapping + page, (size_t)room, PROT_READ | PROT_WRITE))
        abort();
    x->tensor = (tw_tensor){.data = x->mapping + page + (one_in(4) ? 0 : room - bytes),
                            .type = type,
                            .rank = RANK,
                            .shape = x->shape,
                            .strides = x->strides};
    fill(x);
}

static void discard(array *x) {
    munmap(x->mapping, x->mapped);
    free(x->values);
}

static double *at(const array *x, int64_t i, int64_t j, int64_t k, int64_t l) {
    return &x->values[i * x->strides[0] + j * x->strides[1] + k * x->strides[2] + l * x->strides[3]];
}

/* ---- Cases: each leaves in out's values what must be in its memory afterwards, gaps included ---- */

typedef struct trial {
    array a, b, out;
    tw_convolution conv;
    int64_t stride[2], padding[2], dilation[2];
    tw_args args;
} trial;

#define EACH(i, count) for (int64_t i = 0; i < (count); i++)

static void clear(array *x) {
    EACH(i, x->shape[0])
        EACH(j, x->shape[1])
            EACH(k, x->shape[2])
                EACH(l, x->shape[3]) *at(x, i, j, k, l) = 0;
}

static int64_t extent(int64_t tile) { return one_in(3) ? tile * between(1, 2) : between(1, 2 * tile + 20); }

static void make_matmul(trial *t, const tw_microkernel *kernel, const tw_type types[3], bool swap) {
    enum { WIDEST = 64 };
    const bool is_dot = kernel->form == TW_FORM_DOT, in_place = tw_reads_right_in_place(kernel);
    const bool is_tight = in_place || !one_in(3);
    const int64_t batches = one_in(4) ? 3 : 1, left = extent(kernel->mr),
                  right = extent(tw_min(kernel->nr, WIDEST));
    const layout of_right = is_dot == swap ? ROW_MAJOR : COLUMN_MAJOR;
    const int64_t m = swap ? right : left, n = swap ? left : right, k = one_in(30) ? 0 : extent(64);
    make(&t->a, types[0], (int64_t[]){1, batches, m, k}, in_place && swap ? of_right : (layout)between(0, 1),
         is_tight);
    make(&t->b, types[1], (int64_t[]){1, batches, k, n}, in_place && !swap ? of_right : (layout)between(0, 1),
         is_tight);
    make(&t->out, types[2], (int64_t[]){1, batches, m, n}, (layout)between(0, 1), !one_in(3));
    clear(&t->out);
    EACH(b, batches)
        EACH(i, m)
            EACH(j, n)
                EACH(p, k) *at(&t->out, 0, b, i, j) += *at(&t->a, 0, b, i, p) * *at(&t->b, 0, b, p, j);
}

static void convolve(trial *t, const array *x, const array *w, const array *y) {
    const int64_t inputs = w->shape[1], outputs = w->shape[0] / t->conv.groups;
    clear(&t->out);
    EACH(n, y->shape[0])
        EACH(i, y->shape[2])
            EACH(j, y->shape[3])
                EACH(p, w->shape[2])
                    EACH(q, w->shape[3]) {
                        const int64_t row = i * t->stride[0] - t->padding[0] + p * t->dilation[0];
                        const int64_t col = j * t->stride[1] - t->padding[1] + q * t->dilation[1];
                        if (row < 0 || row >= x->shape[2] || col < 0 || col >= x->shape[3]) continue;
                        EACH(o, w->shape[0])
                            EACH(c, inputs) {
                                double *in = at(x, n, o / outputs * inputs + c, row, col),
                                       *weight = at(w, o, c, p, q), *result = at(y, n, o, i, j);
                                if (y == &t->out)
                                    *result += *in * *weight;
                                else if (x == &t->out)
                                    *in += *result * *weight;
                                else
                                    *weight += *in * *result;
                            }
                    }
}

static void make_conv(trial *t, const tw_microkernel *kernel, const tw_type types[3]) {
    static const tw_conv_pass passes[] = {TW_CONV_FORWARD, TW_CONV_BACKWARD_DATA, TW_CONV_BACKWARD_WEIGHT};
    static const int roles[][3] = {{0, 1, 2}, {2, 1, 0}, {0, 2, 1}}; /* of a, b and out, among x, w and y */
    const bool is_depthwise = kernel->form == TW_FORM_LANES, is_tight = is_depthwise || !one_in(3);
    const int64_t pass = between(0, tw_is_float(types[0]) ? 2 : 0), images = between(1, 2);
    const bool has_many = is_depthwise || kernel->form == TW_FORM_GROUPS;
    const int64_t groups = has_many ? 4 + extent(is_depthwise ? kernel->nr : kernel->lanes) : between(1, 2);
    const int64_t inputs = is_depthwise ? 1 : between(1, has_many ? 4 : 12);
    const int64_t outputs = between(1, is_depthwise ? 2 : has_many ? 5 : 20);
    int64_t shapes[3][RANK] = {
        {images, groups * inputs}, {groups * outputs, inputs}, {images, groups * outputs}};
    EACH(i, 2) {
        t->stride[i] = one_in(3) ? between(2, 3) : 1, t->dilation[i] = one_in(4) ? 2 : 1,
        t->padding[i] = between(0, 2);
        shapes[1][2 + i] = between(1, 3);
        const int64_t reach = (shapes[1][2 + i] - 1) * t->dilation[i] + 1;
        shapes[0][2 + i] = tw_max(1, reach - 2 * t->padding[i]) + between(0, i ? 20 : 4);
        shapes[2][2 + i] = (shapes[0][2 + i] + 2 * t->padding[i] - reach) / t->stride[i] + 1;
    }
    array *own[] = {&t->a, &t->b, &t->out}, *by_role[3];
    EACH(i, 3) {
        const bool channels_last = one_in(2) || (is_depthwise && i == 0);
        make(own[i], types[i], shapes[roles[pass][i]], channels_last ? CHANNELS_LAST : ROW_MAJOR, is_tight);
        by_role[roles[pass][i]] = own[i];
    }
    t->conv = (tw_convolution){.pass = passes[pass],
                               .stride = t->stride,
                               .padding = t->padding,
                               .dilation = t->dilation,
                               .groups = groups};
    t->args.conv = &t->conv;
    convolve(t, by_role[0], by_role[1], by_role[2]);
}

/* The kernel's own type, or another that it holds. */
static tw_type operand_type(tw_type own, bool must_match) {
    if (tw_is_integer(own) && own != TW_I64 && tw_type_size(own) > 1) return one_in(2) ? TW_I8 : TW_U8;
    if (must_match || tw_is_integer(own) || !one_in(3)) return own;
    return own == TW_BF16 ? TW_E4M3 : one_in(2) ? TW_F16 : TW_BF16;
}

static void force_blueprint(char *line, size_t size, const tw_microkernel *kernel, bool swap) {
    const struct {
        const char *key;
        int64_t value;
    } choices[] = {{"kc", kernel->granule * between(1, 1 + 70 / kernel->granule)},
                   {"split", between(1, 3)},
                   {"mc", between(1, 70)},
                   {"nc", between(1, 150)},
                   {"bc", between(1, 2)},
                   {"strip", kernel->mr * between(1, 3)},
                   {"pack_left", between(0, 1)},
                   {"pack_right", between(0, 1)},
                   {"prefetch", 1}};
    const bool has_groups = kernel->form == TW_FORM_GROUPS; /* which takes the first three keys alone */
    int length = snprintf(line, size, "kernel=%s%s", kernel->name,
                          has_groups ? ""
                          : swap     ? " swap=1"
                                     : " swap=0");
    for (size_t i = 0; i < (has_groups ? 3 : TW_COUNT(choices)); i++)
        if (one_in(3))
            length += snprintf(line + length, size - (size_t)length, " %s=%d", choices[i].key,
                               (int)choices[i].value);
}

static int64_t first_wrong(const array *out) {
    const tw_type type = out->tensor.type;
    EACH(i, out->span)
        if (decode_f64(type, load_code(type, out->tensor.data, i)) != out->values[i]) return i;
    return -1;
}

/* False if the random blueprint was refused. */
static bool try_once(const tw_microkernel *kernel) {
    const uint64_t start = seed;
    const bool in_place = tw_reads_right_in_place(kernel), is_depthwise = kernel->form == TW_FORM_LANES,
               has_patches = kernel->form == TW_FORM_PATCHES,
               swap = !is_depthwise && !has_patches && one_in(2);
    tw_type types[3] = {[2] = one_in(3) ? TW_F64 : kernel->sum};
    types[swap] = operand_type(kernel->left, false), types[!swap] = operand_type(kernel->right, in_place);
    char blueprint[200];
    force_blueprint(blueprint, sizeof blueprint, kernel, swap);
    trial t = {.args = {.a = &t.a.tensor, .b = &t.b.tensor, .out = &t.out.tensor, .blueprint = blueprint}};
    if (is_depthwise || has_patches || kernel->form == TW_FORM_GROUPS || (!in_place && one_in(2)))
        make_conv(&t, kernel, types);
    else
        make_matmul(&t, kernel, types, swap);
    if (t.args.conv && t.conv.pass == TW_CONV_BACKWARD_DATA && swap && one_in(2))
        strncat(blueprint, " spread=1", sizeof blueprint - strlen(blueprint) - 1);
    if (one_in(3)) t.args.epilogue = "acc + acc - acc";
    tw_set_threads((int)between(1, 2), NULL, NULL);
    const tw_status status = t.args.conv ? tw_conv(&t.args) : tw_matmul(&t.args);
    const int64_t wrong = status == TW_OK ? first_wrong(&t.out) : -1;
    if (wrong >= 0 || (status != TW_OK && status != TW_ERR_BLUEPRINT)) {
        printf("FAILED: seed %llu, %s, %s: element %lld; %s\n", (unsigned long long)start,
               t.args.conv ? "conv" : "matmul", blueprint, (long long)wrong,
               status == TW_OK ? "wrong value" : tw_last_error());
        exit(1);
    }
    discard(&t.a), discard(&t.b), discard(&t.out);
    return status == TW_OK;
}

int main(int count, char **arguments) {
    const long wanted = CASES * (count > 1 ? strtol(arguments[1], NULL, 10) : 1);
    for (int i = 0; i < tw_best_isa()->microkernel_count; i++) {
        const tw_microkernel *kernel = tw_microkernel_at(i);
        long served = 0;
        if (!tw_ask_to_use(kernel)) {
            printf("(%s is skipped: the system denies it) ", kernel->name);
            continue;
        }
        printf("%s ", kernel->name), (void)fflush(stdout);
        for (long tries = 0; served < wanted && tries < 10 * wanted; tries++) served += try_once(kernel);
        if (served == wanted) continue;
        printf("FAILED: it served %ld cases of %ld; %s\n", served, wanted, tw_last_error());
        return 1;
    }
    printf("\n%d microkernels passed %ld cases each\n", tw_best_isa()->microkernel_count, wanted);
    return 0;
}
