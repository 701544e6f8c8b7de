/* A transformer of the Llama family or Qwen3, on any device. load.c makes it, and forward.c runs it. */
#pragma once
#include "gguf.h"

typedef struct model_options {
    tw_device *device;
    bool is_exact;      /* f32 throughout; otherwise TW_PRECISION_FAST, and a cache in f16 */
    int64_t vocabulary; /* tokens that there are */
    int64_t capacity;   /* tokens that the cache holds */
    int64_t batch;      /* the most tokens of a prompt that are read at once */
} model_options;

/* Memory on the device. */
typedef struct buffer {
    void *data;
    tw_type type;
} buffer;

typedef struct layer {
    const tw_tensor *attention_norm, *q_norm, *k_norm, *output;
    const tw_tensor *projections[4]; /* q, k and v in up to three matrices, and then NULL */
    const tw_tensor *feed_norm, *router, *gate, *up, *down;
    buffer keys, values; /* the cache: [capacity, kv_heads, head_size] */
} layer;

typedef struct model {
    model_options options;
    gguf *file;
    bool is_qwen;
    int64_t layer_count, width, heads, kv_heads, head_size, hidden_size, experts, top;
    tw_scalar epsilon;
    const tw_tensor *embeddings, *final_norm, *output;
    layer *layers;
    const char *format; /* of the largest weights in a layer */
    size_t weight_bytes, cache_bytes, scratch_bytes;
    int64_t position; /* tokens before the batch */

    /* Those of the first three lines have a row for each token of a batch. */
    buffer ids, x, normed, cosines, sines, queries;
    buffer projected, attended, hidden; /* these take turns in the same memory */
    buffer router_scores, choices, shares, mixed;
    buffer frequencies, length, logits, scratch;
} model;

/* Refuses an architecture that is not implemented. */
void model_check_architecture(gguf *file);
model *model_load(gguf *file, model_options options);
buffer model_allocate(const model *self, int64_t count, tw_type type);
bool are_alike(const tw_tensor *a, const tw_tensor *b); /* in type and format */

/* Each gives the likeliest next token, and leaves its `logits`. The first starts a text, and the second adds
 * the token that was last given. */
int32_t model_start(model *self, const int32_t *prompt, int64_t count);
int32_t model_continue(model *self);
