/* Text to token ids and back, with a GGUF file's vocabulary: byte-level BPE, or SentencePiece's. */
#pragma once
#include "gguf.h"

typedef struct tokenizer tokenizer;

typedef struct tokens {
    int32_t *ids;
    int64_t count;
} tokens;

tokenizer *tokenizer_load(gguf *file);
int64_t vocabulary_size(const tokenizer *self);

/* The names of special tokens, such as <|im_start|>, stand for those tokens. */
tokens tokenize(tokenizer *self, const char *prompt);

bool ends_text(const tokenizer *self, int32_t id);
void print_token(const tokenizer *self, int32_t id);
