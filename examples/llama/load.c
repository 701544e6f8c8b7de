/* Checks a file's keys and tensors, and brings its weights to the device. */
#include <math.h>
#include <string.h>

#include "model.h"

buffer model_allocate(const model *self, int64_t count, tw_type type) {
    buffer made = {.type = type};
    check(tw_allocate(self->options.device, NULL, count * tw_type_size(type), &made.data));
    return made;
}

/* A tensor, with what it points to. */
typedef struct weight {
    tw_tensor tensor;
    int64_t shape[3], strides[3];
    char format[TW_FORMAT_SIZE];
} weight;

bool are_alike(const tw_tensor *a, const tw_tensor *b) {
    return a->type == b->type && (!a->format || strcmp(a->format, b->format) == 0);
}

/* `index` is the layer's, or -1. */
static tw_tensor find(model *self, int64_t index, const char *name, tw_tensor wanted) {
    char full[64];
    if (index < 0)
        snprintf(full, sizeof full, "%s.weight", name);
    else
        snprintf(full, sizeof full, "blk.%d.%s.weight", (int)index, name);
    return gguf_tensor(self->file, full, wanted);
}

static weight *place(model *self, const char *name, weight *from) {
    self->weight_bytes += from->tensor.size;
    if (tw_place_weights(self->options.device, NULL, &from->tensor, from->format) != TW_OK)
        FAIL("cannot load %s: %s", name, tw_last_error());
    return from;
}

static const tw_tensor *load(model *self, int64_t index, const char *name, tw_tensor wanted) {
    const tw_tensor mapped = find(self, index, name, wanted);
    weight *own = zeros(1, sizeof *own);
    own->tensor = mapped;
    if (place(self, name, own)->tensor.data != mapped.data) gguf_drop(mapped.data, mapped.size);
    return &own->tensor;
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

/* Neighbours among q, k and v that are alike become one matrix, since a launch costs as much as k's product.
 */
static void load_projections(model *self, int64_t index, const tw_tensor **to) {
    const int64_t q_size = self->heads * self->head_size, kv_size = self->kv_heads * self->head_size;
    const tw_tensor parts[] = {find(self, index, "attn_q", (tw_tensor){SHAPE(q_size, self->width)}),
                               find(self, index, "attn_k", (tw_tensor){SHAPE(kv_size, self->width)}),
                               find(self, index, "attn_v", (tw_tensor){SHAPE(kv_size, self->width)})};
    for (const tw_tensor *part = parts; part < parts + COUNT(parts);) {
        weight *joined = zeros(1, sizeof *joined);
        char *bytes = zeros(parts[0].size + parts[1].size + parts[2].size, 1);
        *joined = (weight){{bytes, part->type, 2, joined->shape, .format = part->format}, {0, self->width}};
        for (; part < parts + COUNT(parts) && are_alike(part, &joined->tensor); part++) {
            memcpy(bytes + joined->tensor.size, part->data, part->size);
            gguf_drop(part->data, part->size);
            joined->shape[0] += part->shape[0], joined->tensor.size += part->size;
        }
        if (place(self, "attn_q, attn_k and attn_v", joined)->tensor.data != bytes) free(bytes);
        *to++ = transposed(&joined->tensor);
    }
}

static void load_layer(model *self, int64_t index) {
#define VECTOR(name, size) load(self, index, name, (tw_tensor){SHAPE(size)})
#define WEIGHTS(name, ...) transposed(load(self, index, name, (tw_tensor){SHAPE(__VA_ARGS__)}))
    const int64_t width = self->width, hidden = self->hidden_size, experts = self->experts;
    const int64_t q_size = self->heads * self->head_size, kv_size = self->kv_heads * self->head_size;
    const tw_type cache_type = self->options.is_exact ? TW_F32 : TW_F16;
    layer *own = &self->layers[index];
    own->attention_norm = VECTOR("attn_norm", width);
    load_projections(self, index, own->projections);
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
    self->format = own->up->format;
    own->keys = model_allocate(self, self->options.capacity * kv_size, cache_type);
    own->values = model_allocate(self, self->options.capacity * kv_size, cache_type);
    self->cache_bytes += 2 * self->options.capacity * kv_size * tw_type_size(cache_type);
}

/* The angle by which each pair of a head turns from one position to the next: backwards, and then forwards.
 */
static void load_frequencies(model *self) {
    const int64_t pairs = self->head_size / 2;
    const double base = gguf_number(self->file, ".rope.freq_base", 10000);
    if (!(base > 0)) FAIL("the key rope.freq_base is %g; it must be positive", base);
    float *frequencies = zeros(2 * pairs, sizeof *frequencies);
    for (int64_t i = 0; i < pairs; i++)
        frequencies[i] = -(frequencies[pairs + i] = (float)pow(base, (double)-i / (double)pairs));
    const tw_tensor all = {frequencies, TW_F32, SHAPE(2, pairs)};
    if (gguf_has_tensor(self->file, "rope_freqs.weight")) {
        const tw_tensor divisors = gguf_tensor(self->file, "rope_freqs.weight", (tw_tensor){SHAPE(pairs)});
        check(tw_evaluate(
            &(tw_rows_args){"f / d", NULL, (tw_input[]){{"f", &all}, {"d", &divisors}}, 2, .out = &all}));
    }
    self->frequencies = model_allocate(self, 2 * pairs, TW_F32);
    check(tw_upload(self->options.device, NULL, self->frequencies.data, 0, frequencies,
                    2 * pairs * sizeof *frequencies));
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
    if (self->heads % self->kv_heads)
        FAIL("the key attention.head_count_kv is %d; it must divide the %d heads", (int)self->kv_heads,
             (int)self->heads);
    self->head_size = gguf_integer(file, ".attention.key_length", 2, self->width / self->heads);
    if (self->head_size % 2) FAIL("a head's size is %d; it must be even", (int)self->head_size);
    self->epsilon = tw_f32((float)gguf_number(file, ".attention.layer_norm_rms_epsilon", REQUIRED));
    self->experts = gguf_integer(file, ".expert_count", 0, 0);
    self->top = gguf_integer(file, ".expert_used_count", self->experts > 0, self->experts ? REQUIRED : 0);
    self->hidden_size = gguf_integer(file, ".feed_forward_length", 0, 0);
    self->hidden_size = gguf_integer(file, ".expert_feed_forward_length", 1, self->hidden_size);
    const char *scaling = gguf_string(file, ".rope.scaling.type", "none");
    if (strcmp(scaling, "none") != 0) FAIL("the rope scaling \"%s\" is not implemented", scaling);
    require(file, ".vocab_size", self->options.vocabulary);
    require(file, ".attention.value_length", self->head_size);
    require(file, ".rope.dimension_count", self->head_size);
    require(file, ".expert_shared_feed_forward_length", 0);
}

static void allocate_batch(model *self) {
    const model_options options = self->options;
    const int64_t batch = options.batch, q_size = self->heads * self->head_size;
    const tw_type input_type = options.is_exact ? TW_F32 : tw_fastest_type(options.device, self->format);
    self->ids = model_allocate(self, batch, TW_I32);
    self->x = model_allocate(self, batch * self->width, TW_F32);
    self->normed = model_allocate(self, batch * self->width, input_type);
    self->cosines = model_allocate(self, batch * self->head_size, TW_F32);
    self->sines = model_allocate(self, batch * self->head_size, TW_F32);
    self->queries = model_allocate(self, batch * q_size, self->layers->keys.type);
    const int64_t widest =
        MAX(q_size + 2 * self->kv_heads * self->head_size, MAX(self->top, 1) * self->hidden_size);
    self->projected = model_allocate(self, batch * widest, TW_F32);
    self->attended = self->hidden = (buffer){self->projected.data, input_type};
    self->router_scores = model_allocate(self, batch * self->experts, TW_F32);
    self->choices = model_allocate(self, batch * self->top, TW_I32);
    self->shares = model_allocate(self, batch * self->top, TW_F32);
    self->mixed = model_allocate(self, self->experts ? batch * self->width : 0, TW_F32);
    self->length = model_allocate(self, 1, TW_I32);
    self->logits = model_allocate(self, options.vocabulary, TW_F32);
}

void model_check_architecture(gguf *file) {
    const char *name = gguf_string(file, "general.architecture", NULL);
    if (strcmp(name, "llama") != 0 && strcmp(name, "qwen3") != 0 && strcmp(name, "qwen3moe") != 0)
        FAIL("the architecture \"%s\" is not implemented; llama, qwen3 and qwen3moe are", name);
}

model *model_load(gguf *file, model_options options) {
    model *self = zeros(1, sizeof *self);
    *self = (model){options, file, strcmp(gguf_string(file, "general.architecture", NULL), "llama") != 0};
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
    gguf_finish(file);
    allocate_batch(self);
    return self;
}
