/* A transformer of the Llama family or Qwen3, on any device. */
#pragma once
#include "gguf.h"

typedef struct model model;

typedef struct model_options {
    tw_device *device;
    bool is_exact;      /* f32 throughout; otherwise TW_PRECISION_FAST, and a cache in f16 */
    int64_t vocabulary; /* tokens that there are */
    int64_t capacity;   /* tokens that the cache holds */
    int64_t batch;      /* the most tokens of a prompt that are read at once */
} model_options;

/* Refuses an architecture that is not implemented. */
void model_check_architecture(gguf *file);
model *model_load(gguf *file, model_options options);
/* The bytes that the weights take in the file, and those of the cache. */
void model_sizes(const model *self, size_t *weights, size_t *cache);

/* Each gives the likeliest next token. The first starts a text, and the second adds the token last given. */
int32_t model_start(model *self, const int32_t *prompt, int64_t count);
int32_t model_continue(model *self);
/* Those from which that token was chosen. */
void model_logits(const model *self, float *logits);
