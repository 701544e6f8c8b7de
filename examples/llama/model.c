#include "model.h"

#include <math.h>
#include <string.h>

typedef struct layer {
    const tw_tensor *attention_norm, *q, *k, *v, *q_norm, *k_norm, *output;
    const tw_tensor *feed_norm, *router, *gate, *up, *down;
    void *keys, *values; /* the cache: [capacity, kv_heads, head_size] */
} layer;

struct model {
    model_options options;
    gguf *file;
    bool is_qwen;
    int64_t layer_count, width, heads, kv_heads, head_size, hidden_size, experts, top;
    tw_scalar epsilon;
    tw_type cache_type;
    const tw_tensor *embeddings, *final_norm, *output;
    layer *layers;
    size_t weight_bytes, cache_bytes, scratch_size;
    int64_t position; /* tokens before the batch */

    /* On the device. Those of the first two lines have a row for each token of a batch. */
    void *ids, *x, *normed, *cosines, *sines, *projected, *queries, *hidden;
    void *router_scores, *choices, *shares;
    void *frequencies, *length, *logits, *scratch;
};

/* ---- Loading ---- */

static void *allocate(const model *self, int64_t count, tw_type type) {
    void *buffer;
    check(tw_allocate(self->options.device, NULL, count * tw_type_size(type), &buffer));
    return buffer;
}

/* A tensor, with what it points to. */
typedef struct weight {
    tw_tensor tensor;
    int64_t shape[3], strides[3];
    char format[TW_FORMAT_SIZE];
} weight;

/* `index` is the layer's, or -1. */
static const tw_tensor *load(model *self, int64_t index, const char *name, tw_tensor wanted) {
    char full[64];
    snprintf(full + (index < 0 ? 0 : sprintf(full, "blk.%d.", (int)index)), 40, "%s.weight", name);
    const tw_tensor mapped = gguf_tensor(self->file, full, wanted);
    weight *placed = zeros(1, sizeof *placed);
    placed->tensor = mapped;
    if (tw_place_weights(self->options.device, NULL, &placed->tensor, placed->format) != TW_OK)
        FAIL("cannot load %s: %s", full, tw_last_error());
    if (placed->tensor.data != mapped.data) gguf_drop(mapped.data, mapped.size);
    self->weight_bytes += mapped.size;
    return &placed->tensor;
}

/* Weights lie as [outputs, inputs], and a product takes [inputs, outputs]. */
static const tw_tensor *transposed(const tw_tensor *from) {
    const int64_t outputs = from->shape[from->rank - 2], inputs = from->shape[from->rank - 1];
    weight *to = zeros(1, sizeof *to);
    *to = (weight){*from, {from->shape[0], inputs, outputs}, {inputs * outputs, 1, inputs}};
    to->tensor.shape = to->shape + 3 - from->rank;
    to->tensor.strides = from->format ? NULL : to->strides + 3 - from->rank;
    to->tensor.transposed = from->format != NULL;
    return &to->tensor;
}

static void load_layer(model *self, int64_t index) {
#define VECTOR(name, size) load(self, index, name, (tw_tensor){SHAPE(size)})
#define WEIGHTS(name, ...) transposed(load(self, index, name, (tw_tensor){SHAPE(__VA_ARGS__)}))
    const int64_t width = self->width, hidden = self->hidden_size, experts = self->experts;
    const int64_t q_size = self->heads * self->head_size, kv_size = self->kv_heads * self->head_size;
    layer *own = &self->layers[index];
    own->attention_norm = VECTOR("attn_norm", width);
    own->q = WEIGHTS("attn_q", q_size, width);
    own->k = WEIGHTS("attn_k", kv_size, width);
    own->v = WEIGHTS("attn_v", kv_size, width);
    own->q_norm = self->is_qwen ? VECTOR("attn_q_norm", self->head_size) : NULL;
    own->k_norm = self->is_qwen ? VECTOR("attn_k_norm", self->head_size) : NULL;
    own->output = WEIGHTS("attn_output", width, q_size);
    own->feed_norm = VECTOR("ffn_norm", width);
    own->router = experts ? WEIGHTS("ffn_gate_inp", experts, width) : NULL;
    own->gate =
        experts ? WEIGHTS("ffn_gate_exps", experts, hidden, width) : WEIGHTS("ffn_gate", hidden, width);
    own->up = experts ? WEIGHTS("ffn_up_exps", experts, hidden, width) : WEIGHTS("ffn_up", hidden, width);
    own->down =
        experts ? WEIGHTS("ffn_down_exps", experts, width, hidden) : WEIGHTS("ffn_down", width, hidden);
    own->keys = allocate(self, self->options.capacity * kv_size, self->cache_type);
    own->values = allocate(self, self->options.capacity * kv_size, self->cache_type);
    self->cache_bytes += 2 * self->options.capacity * kv_size * tw_type_size(self->cache_type);
}

/* The angle by which each pair of a head turns from one position to the next. */
static void load_frequencies(model *self) {
    const int64_t pairs = self->head_size / 2;
    const double base = gguf_number(self->file, ".rope.freq_base", 10000);
    if (!(base > 0)) FAIL("the key rope.freq_base is %g; it must be positive", base);
    float *frequencies = zeros(pairs, sizeof *frequencies);
    for (int64_t i = 0; i < pairs; i++) frequencies[i] = (float)pow(base, (double)-i / (double)pairs);
    const tw_tensor all = {frequencies, TW_F32, SHAPE(pairs)};
    if (gguf_has_tensor(self->file, "rope_freqs.weight")) {
        const tw_tensor divisors = gguf_tensor(self->file, "rope_freqs.weight", all);
        check(tw_evaluate(
            &(tw_rows_args){"f / d", NULL, (tw_input[]){{"f", &all}, {"d", &divisors}}, 2, .out = &all}));
    }
    self->frequencies = allocate(self, pairs, TW_F32);
    check(tw_upload(self->options.device, NULL, self->frequencies, 0, frequencies,
                    pairs * sizeof *frequencies));
    free(frequencies);
}

static void require(gguf *file, const char *key, int64_t wanted) {
    const double given = gguf_number(file, key, (double)wanted);
    if (given != (double)wanted)
        FAIL("the key %s is %g; only %g is implemented here", key + 1, given, (double)wanted);
}

static void load_sizes(model *self) {
    gguf *file = self->file;
    self->layer_count = gguf_integer(file, ".block_count", 1, REQUIRED);
    self->width = gguf_integer(file, ".embedding_length", 1, REQUIRED);
    self->heads = gguf_integer(file, ".attention.head_count", 1, REQUIRED);
    self->kv_heads = gguf_integer(file, ".attention.head_count_kv", 1, self->heads);
    self->head_size = gguf_integer(file, ".attention.key_length", 2, self->width / self->heads);
    if (self->head_size % 2) FAIL("a head's size is %d; it must be even", (int)self->head_size);
    self->epsilon = tw_f32((float)gguf_number(file, ".attention.layer_norm_rms_epsilon", REQUIRED));
    self->experts = gguf_integer(file, ".expert_count", 0, 0);
    self->top = gguf_integer(file, ".expert_used_count", self->experts > 0, 0);
    self->hidden_size = gguf_integer(file, ".feed_forward_length", 0, 0);
    self->hidden_size = gguf_integer(file, ".expert_feed_forward_length", 1, self->hidden_size);
    const char *scaling = gguf_string(file, ".rope.scaling.type", "none");
    if (strcmp(scaling, "none") != 0) FAIL("the rope scaling \"%s\" is not implemented", scaling);
    require(file, ".vocab_size", self->options.vocabulary);
    require(file, ".attention.value_length", self->head_size);
    require(file, ".rope.dimension_count", self->head_size);
    require(file, ".expert_shared_feed_forward_length", 0);
}

void model_check_architecture(gguf *file) {
    const char *name = gguf_string(file, "general.architecture", NULL);
    if (strcmp(name, "llama") != 0 && strcmp(name, "qwen3") != 0 && strcmp(name, "qwen3moe") != 0)
        FAIL("the architecture \"%s\" is not implemented; llama, qwen3 and qwen3moe are", name);
}

model *model_load(gguf *file, model_options options) {
    model *self = zeros(1, sizeof *self);
    *self = (model){options, file, strcmp(gguf_string(file, "general.architecture", NULL), "llama") != 0,
                    .cache_type = options.is_exact ? TW_F32 : TW_F16};
    load_sizes(self);

    /* The largest come first, because a device may hold one twice while it changes its order. */
    const tw_tensor table = {SHAPE(options.vocabulary, self->width)};
    self->embeddings = load(self, -1, "token_embd", table);
    self->output = transposed(gguf_has_tensor(file, "output.weight") ? load(self, -1, "output", table)
                                                                     : self->embeddings);
    self->final_norm = load(self, -1, "output_norm", (tw_tensor){SHAPE(self->width)});
    self->layers = zeros(self->layer_count, sizeof *self->layers);
    for (int64_t i = 0; i < self->layer_count; i++) load_layer(self, i);
    load_frequencies(self);
    gguf_check_all_used(file);

    const int64_t batch = options.batch, q_size = self->heads * self->head_size;
    self->ids = allocate(self, batch, TW_I32);
    self->x = allocate(self, batch * self->width, TW_F32);
    self->normed = allocate(self, batch * self->width, TW_F32);
    self->cosines = allocate(self, batch * self->head_size / 2, TW_F32);
    self->sines = allocate(self, batch * self->head_size / 2, TW_F32);
    self->projected = allocate(self, batch * q_size, TW_F32);
    self->queries = allocate(self, batch * q_size, self->cache_type);
    self->hidden = allocate(self, batch * (self->experts ? self->top : 1) * self->hidden_size, TW_F32);
    self->router_scores = allocate(self, batch * self->experts, TW_F32);
    self->choices = allocate(self, batch * self->top, TW_I32);
    self->shares = allocate(self, batch * self->top, TW_F32);
    self->length = allocate(self, 1, TW_I32);
    self->logits = allocate(self, options.vocabulary, TW_F32);
    return self;
}

void model_sizes(const model *self, size_t *weights, size_t *cache) {
    *weights = self->weight_bytes, *cache = self->cache_bytes;
}

/* ---- Calls ---- */

/* One scratch buffer serves every call, and grows to the most that any has needed. */
static void *get_scratch(void *context, size_t size) {
    model *self = context;
    if (size > self->scratch_size) {
        tw_release(self->options.device, NULL, self->scratch);
        self->scratch = allocate(self, (int64_t)(self->scratch_size = size), TW_U8);
    }
    return self->scratch;
}

#define CALL(function, type, ...)                                                                            \
    check(function(&(type){__VA_ARGS__, .device = self->options.device, .get_scratch = get_scratch,          \
                           .scratch_context = self}))
#define EVALUATE(...) CALL(tw_evaluate, tw_rows_args, __VA_ARGS__)
#define MULTIPLY(...)                                                                                        \
    CALL(tw_matmul, tw_args, __VA_ARGS__,                                                                    \
         .precision = self->options.is_exact ? TW_PRECISION_EXACT : TW_PRECISION_FAST)
#define INPUTS(...) .inputs = (tw_input[]){__VA_ARGS__}, .input_count = COUNT(((tw_input[]){__VA_ARGS__}))

/* Some rows of a batch. Only the buffers that last from call to call keep each row in its own place. */
typedef struct rows {
    int64_t first, count;
} rows;

#define ROWS(buffer, some, size)                                                                             \
    (&(tw_tensor){buffer, TW_F32, SHAPE((some).count, size), .offset = (some).first * (size)*4})

/* ---- A layer ---- */

static void normalize(model *self, rows some, const tw_tensor *weights) {
    EVALUATE("x * rsqrt(mean(x * x) + epsilon) * w", .out = ROWS(self->normed, some, self->width),
             INPUTS({"x", ROWS(self->x, some, self->width)}, {"w", weights},
                    {"epsilon", .scalar = self->epsilon}));
}

/* Makes queries or keys, and turns each head's pairs by their positions' angles. Llama pairs neighbours, and
 * Qwen3 the two halves of a head, which it norms first. The results always lie in halves: no product of a
 * query and a key depends on that. */
static void project(model *self, rows some, const tw_tensor *weights, const tw_tensor *norm, tw_tensor to) {
    const int64_t size = self->head_size, pairs = size / 2, heads = weights->shape[1] / size;
    MULTIPLY(.a = ROWS(self->normed, some, self->width), .b = weights,
             .out = &(tw_tensor){self->projected, TW_F32, SHAPE(some.count, heads * size)});

    tw_tensor a = {self->projected, TW_F32, SHAPE(some.count, heads, pairs),
                   (int64_t[]){heads * size, size, norm ? 1 : 2}};
    tw_tensor low = {to.data, to.type, 3, a.shape, (int64_t[]){heads * size, size, 1}, to.offset};
    tw_tensor cosines = {self->cosines, TW_F32, SHAPE(some.count, 1, pairs),
                         .offset = some.first * pairs * 4};
    tw_tensor b = a, high = low, sines = cosines;
    b.offset = (norm ? pairs : 1) * 4, high.offset += pairs * (int64_t)tw_type_size(to.type),
    sines.data = self->sines;
    if (!norm) {
        EVALUATE("a * c - b * s", "a * s + b * c",
                 INPUTS({"a", &a}, {"b", &b}, {"c", &cosines}, {"s", &sines}), .out = &low, .out2 = &high);
        return;
    }
    const tw_tensor wa = {norm->data, norm->type, SHAPE(pairs)};
    const tw_tensor wb = {norm->data, norm->type, SHAPE(pairs),
                          .offset = pairs * (int64_t)tw_type_size(norm->type)};
    EVALUATE("r = rsqrt(mean(a * a + b * b) / 2 + epsilon); u = a * r * wa; v = b * r * wb; u * c - v * s",
             "u * s + v * c", .out = &low, .out2 = &high,
             INPUTS({"a", &a}, {"b", &b}, {"c", &cosines}, {"s", &sines}, {"wa", &wa}, {"wb", &wb},
                    {"epsilon", .scalar = self->epsilon}));
}

/* Keys and values go straight to their place in the cache. An offset is no part of a plan, and nor is the
 * cache's length, which lies on the device. So every token takes the same plans. */
static void attend(model *self, const layer *own, rows all, rows wanted) {
    const int64_t size = self->head_size, q_size = self->heads * size, kv_size = self->kv_heads * size;
    const tw_type type = self->cache_type;
    const int64_t filled = self->position * kv_size * (int64_t)tw_type_size(type);
    normalize(self, all, own->attention_norm);
    MULTIPLY(.a = ROWS(self->normed, all, self->width), .b = own->v,
             .out = &(tw_tensor){own->values, type, SHAPE(all.count, kv_size), .offset = filled});
    project(self, all, own->k, own->k_norm, (tw_tensor){own->keys, type, .offset = filled});
    project(self, wanted, own->q, own->q_norm, (tw_tensor){self->queries, type});

    const tw_tensor q = {self->queries, type, SHAPE(1, self->heads, wanted.count, size),
                         (int64_t[]){0, size, q_size, 1}};
    const tw_tensor k = {own->keys, type, SHAPE(1, self->kv_heads, self->options.capacity, size),
                         (int64_t[]){0, size, kv_size, 1}};
    CALL(tw_attention, tw_attention_args, .q = &q, .k = &k,
         .v = &(tw_tensor){own->values, type, 4, k.shape, k.strides},
         .out = &(tw_tensor){self->projected, TW_F32, 4, q.shape, q.strides}, .causal = true,
         .k_lengths = &(tw_tensor){self->length, TW_I32, SHAPE(1)});
    const tw_tensor *x = ROWS(self->x, wanted, self->width);
    MULTIPLY(.a = &(tw_tensor){self->projected, TW_F32, SHAPE(wanted.count, q_size)}, .b = own->output,
             .c = x, .out = x);
}

/* hidden = silu(normed x gate) * (normed x up). It is one product, unless the file has the two in different
 * types. */
static void expand(model *self, const layer *own, const tw_tensor *normed, const tw_tensor *choices,
                   const tw_tensor *hidden) {
    const tw_tensor *gate = own->gate, *up = own->up;
    const bool are_alike = gate->type == up->type && (!up->format || strcmp(gate->format, up->format) == 0);
    if (!are_alike) MULTIPLY(.a = normed, .b = gate, .choices = choices, .out = hidden);
    MULTIPLY(.a = normed, .b = up, .choices = choices, .out = hidden, .epilogue = "silu(gate) * acc",
             .gate = are_alike ? gate : NULL, .inputs = &(tw_input){"gate", hidden},
             .input_count = !are_alike);
}

static void feed_forward(model *self, const layer *own, rows some) {
    const tw_tensor *x = ROWS(self->x, some, self->width), *normed = ROWS(self->normed, some, self->width);
    normalize(self, some, own->feed_norm);
    if (!own->router) {
        const tw_tensor hidden = {self->hidden, TW_F32, SHAPE(some.count, self->hidden_size)};
        expand(self, own, normed, NULL, &hidden);
        MULTIPLY(.a = &hidden, .b = own->down, .c = x, .out = x);
        return;
    }
    const tw_tensor scores = {self->router_scores, TW_F32, SHAPE(some.count, self->experts)};
    const tw_tensor shares = {self->shares, TW_F32, SHAPE(some.count, self->top)};
    const tw_tensor choices = {self->choices, TW_I32, 2, shares.shape};
    const tw_tensor hidden = {self->hidden, TW_F32, SHAPE(some.count, self->top, self->hidden_size)};
    CALL(tw_matmul, tw_args, .a = normed, .b = own->router, .out = &scores); /* exact: a choice hangs on it */
    CALL(tw_top_k, tw_rows_args, .x = &scores, .k = (int)self->top, .out = &shares, .out2 = &choices);
    EVALUATE("e = exp(s - amax(s)); e / sum(e)", INPUTS({"s", &shares}), .out = &shares);
    expand(self, own,
           &(tw_tensor){normed->data, TW_F32, SHAPE(some.count, 1, self->width), .offset = normed->offset},
           &choices, &hidden);
    MULTIPLY(.a = &hidden, .b = own->down, .choices = &choices, .combine = true, .epilogue = "acc * share",
             INPUTS({"share", &shares}), .out = normed);
    EVALUATE("x + y", INPUTS({"x", x}, {"y", normed}), .out = x);
}

/* ---- The model ---- */

/* Takes the first `count` of `ids` through the layers. Of the last layer, only the cache and the last token's
 * result are ever used. */
static rows read_batch(model *self, int64_t count) {
    const rows all = {0, count}, last = {count - 1, 1};
    const int64_t pairs = self->head_size / 2;
    CALL(tw_take, tw_rows_args, .table = self->embeddings,
         .indices = &(tw_tensor){self->ids, TW_I32, SHAPE(count)}, .out = ROWS(self->x, all, self->width));
    EVALUATE("angle = (first + row) * f; cos(angle)", "sin(angle)", .out = ROWS(self->cosines, all, pairs),
             .out2 = ROWS(self->sines, all, pairs),
             INPUTS({"first", .scalar = tw_i64(self->position)},
                    {"f", &(tw_tensor){self->frequencies, TW_F32, SHAPE(pairs)}}));
    EVALUATE("n", INPUTS({"n", .scalar = tw_i64(self->position + count)}),
             .out = &(tw_tensor){self->length, TW_I32, SHAPE(1)});
    for (int64_t i = 0; i < self->layer_count; i++) {
        const rows wanted = i + 1 < self->layer_count ? all : last;
        attend(self, &self->layers[i], all, wanted);
        feed_forward(self, &self->layers[i], wanted);
    }
    self->position += count;
    return last;
}

/* The choice becomes the first of `ids`, where the next step finds it. The host only gets a copy. */
static int32_t choose(model *self, rows last) {
    const tw_tensor logits = {self->logits, TW_F32, SHAPE(1, self->options.vocabulary)};
    normalize(self, last, self->final_norm);
    MULTIPLY(.a = ROWS(self->normed, last, self->width), .b = self->output, .out = &logits);
    EVALUATE("argmax(logits)", INPUTS({"logits", &logits}), .out = &(tw_tensor){self->ids, TW_I32, SHAPE(1)});
    int32_t id;
    check(tw_download(self->options.device, NULL, &id, self->ids, 0, sizeof id));
    return id;
}

int32_t model_start(model *self, const int32_t *prompt, int64_t count) {
    rows last = {0};
    for (self->position = 0; self->position < count;) {
        const int64_t batch = MIN(self->options.batch, count - self->position);
        check(tw_upload(self->options.device, NULL, self->ids, 0, prompt + self->position,
                        batch * sizeof *prompt));
        last = read_batch(self, batch);
    }
    return choose(self, last);
}

int32_t model_continue(model *self) { return choose(self, read_batch(self, 1)); }

void model_logits(const model *self, float *logits) {
    check(tw_download(self->options.device, NULL, logits, self->logits, 0,
                      self->options.vocabulary * sizeof *logits));
}
