/* Cuts UTF-8 text into the words within which byte-level BPE merges. GGUF calls this the pre-tokenizer. */
#pragma once
#include "common.h"

typedef struct character {
    uint32_t code;
    size_t size; /* in bytes */
} character;

typedef struct word_rules {
    const char *name;
    int digits;     /* the most in a word */
    bool is_gpt4;   /* the pattern is GPT-4's, and otherwise GPT-2's */
    bool is_llama3; /* a word in the vocabulary needs no merges, and a text starts with a token of its own */
} word_rules;

/* A byte that starts no character is U+FFFD. */
character first_character(const char *string);

const word_rules *find_word_rules(const char *name);
const char *end_of_word(const word_rules *rules, const char *start);
