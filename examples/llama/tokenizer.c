#include "tokenizer.h"

#include <math.h>
#include <string.h>

#include "words.h"

enum { NORMAL = 1, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE }; /* the types of tokens */
static const char SPACE_MARK[] = "\xE2\x96\x81";                   /* how SentencePiece writes a space */

/* Strings, and a hash table of their places plus 1. */
typedef struct dictionary {
    text *strings;
    size_t count;
    int32_t *slots;
} dictionary;

struct tokenizer {
    gguf *file;
    dictionary vocabulary, merges; /* outside tokenize(), only the vocabulary's strings are there */
    int32_t *types, *specials;     /* the second ends with -1 */
    const word_rules *rules;       /* of byte-level BPE; NULL for SentencePiece, which has `scores` */
    float *scores;
    int32_t begin, end;
    bool adds_begin, adds_end, adds_space;
    int letter_of_byte[256], byte_of_letter[512]; /* byte-level BPE writes each byte as a printable letter */
};

/* ---- The vocabulary ---- */

static int32_t *slot_of(const dictionary *list, text string) {
    size_t hash = 0;
    for (size_t i = 0; i < string.size; i++) hash = hash * 1000003 + (unsigned char)string.bytes[i];
    for (;; hash++) {
        int32_t *slot = &list->slots[hash % (2 * list->count + 1)];
        if (!*slot) return slot;
        const text held = list->strings[*slot - 1];
        if (held.size == string.size && memcmp(held.bytes, string.bytes, string.size) == 0) return slot;
    }
}

/* -1 if it is absent. */
static int32_t place_of(const dictionary *list, const char *bytes, size_t size) {
    return *slot_of(list, (text){bytes, size}) - 1;
}

static void fill_slots(dictionary *list) {
    list->slots = zeros(2 * list->count + 1, sizeof *list->slots);
    for (size_t i = 0; i < list->count; i++) *slot_of(list, list->strings[i]) = (int32_t)i + 1;
}

static void *load_for_each_token(const tokenizer *self, const char *key, uint32_t type) {
    size_t count;
    void *values = gguf_array(self->file, key, type, &count);
    if (count != self->vocabulary.count) FAIL("the key %s must have a value for each token", key);
    return values;
}

static int32_t load_id(const tokenizer *self, const char *key, int64_t otherwise) {
    const int64_t id = gguf_integer(self->file, key, 0, otherwise);
    if (id >= vocabulary_size(self)) FAIL("the key %s is outside the vocabulary", key);
    return (int32_t)id;
}

tokenizer *tokenizer_load(gguf *file) {
    tokenizer *self = zeros(1, sizeof *self);
    self->file = file;
    const char *kind = gguf_string(file, "tokenizer.ggml.model", NULL);
    const bool is_bpe = strcmp(kind, "gpt2") == 0;
    if (!is_bpe && strcmp(kind, "llama") != 0)
        FAIL("the tokenizer \"%s\" is not implemented; gpt2 and llama are", kind);
    self->vocabulary.strings =
        gguf_array(file, "tokenizer.ggml.tokens", GGUF_STRING, &self->vocabulary.count);
    self->types = load_for_each_token(self, "tokenizer.ggml.token_type", GGUF_I32);
    if (is_bpe) {
        self->rules = find_word_rules(gguf_string(file, "tokenizer.ggml.pre", NULL));
    } else {
        self->scores = load_for_each_token(self, "tokenizer.ggml.scores", GGUF_F32);
        self->adds_space = gguf_integer(file, "tokenizer.ggml.add_space_prefix", 0, true);
    }
    self->adds_begin =
        gguf_integer(file, "tokenizer.ggml.add_bos_token", 0, !is_bpe || self->rules->is_llama3);
    self->adds_end = gguf_integer(file, "tokenizer.ggml.add_eos_token", 0, false);
    if (self->adds_begin) self->begin = load_id(self, "tokenizer.ggml.bos_token_id", is_bpe ? REQUIRED : 1);
    self->end = load_id(self, "tokenizer.ggml.eos_token_id", is_bpe ? REQUIRED : 2);

    int32_t *special = self->specials = zeros(self->vocabulary.count, sizeof *special);
    for (int32_t id = 0; id < vocabulary_size(self); id++)
        if (self->types[id] >= UNKNOWN && self->types[id] <= USER_DEFINED) *special++ = id;
    *special = -1;
    for (int byte = 0, spare = 256; byte < 256; byte++) {
        const bool is_printable = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
        self->letter_of_byte[byte] = is_printable ? byte : spare++;
        self->byte_of_letter[self->letter_of_byte[byte]] = byte;
    }
    return self;
}

int64_t vocabulary_size(const tokenizer *self) { return (int64_t)self->vocabulary.count; }

static int byte_of(const tokenizer *self, character letter) {
    return letter.code < COUNT(self->byte_of_letter) ? self->byte_of_letter[letter.code] : '?';
}

/* ---- Text to tokens ---- */

/* A word is cut into pieces. Each has its score for merging with the next, which starts where it ends. */
typedef struct piece {
    const char *start;
    double score;
} piece;

/* BPE makes the merge that is listed first, and SentencePiece the token with the best score. */
static double score_of(const tokenizer *self, const piece *pair, char *spare) {
    const int left = (int)(pair[1].start - pair[0].start), right = (int)(pair[2].start - pair[1].start);
    const int size =
        sprintf(spare, "%.*s%s%.*s", left, pair[0].start, self->rules ? " " : "", right, pair[1].start);
    const int32_t place = place_of(self->rules ? &self->merges : &self->vocabulary, spare, size);
    return place < 0 ? -INFINITY : self->rules ? (double)-place : self->scores[place];
}

/* SentencePiece has a token for each byte of what it does not know. */
static void add_piece(const tokenizer *self, const char *start, const char *end, tokens *out) {
    const int32_t id = place_of(&self->vocabulary, start, end - start);
    if (id >= 0) out->ids[out->count++] = id;
    for (const char *byte = start; id < 0 && byte < end; byte++) {
        char name[8];
        const int32_t own =
            place_of(&self->vocabulary, name, sprintf(name, "<0x%02X>", (unsigned char)*byte));
        if (own < 0)
            FAIL("the vocabulary has no token for the prompt's byte 0x%02X",
                 self->rules ? byte_of(self, first_character(start)) : (unsigned char)*byte);
        out->ids[out->count++] = own;
    }
}

/* `word` is written as the vocabulary is. */
static void add_word(const tokenizer *self, const char *word, tokens *out) {
    const size_t size = strlen(word);
    const bool is_whole =
        self->rules && self->rules->is_llama3 && place_of(&self->vocabulary, word, size) >= 0;
    piece *pieces = zeros(size + 1, sizeof *pieces);
    char *spare = zeros(size + 2, 1);
    size_t count = 0;
    for (const char *at = word; *at; at += is_whole ? size : first_character(at).size)
        pieces[count++].start = at;
    pieces[count].start = word + size;
    for (size_t i = 0; i + 1 < count; i++) pieces[i].score = score_of(self, &pieces[i], spare);
    while (count > 1) {
        size_t best = 0;
        for (size_t i = 1; i + 1 < count; i++)
            if (pieces[i].score > pieces[best].score) best = i;
        if (pieces[best].score == -INFINITY) break;
        memmove(&pieces[best + 1], &pieces[best + 2], (--count - best) * sizeof *pieces);
        for (size_t i = best - (best > 0); i <= best && i + 1 < count; i++)
            pieces[i].score = score_of(self, &pieces[i], spare);
    }
    for (size_t i = 0; i < count; i++) add_piece(self, pieces[i].start, pieces[i + 1].start, out);
    free(pieces), free(spare);
}

/* Text without special tokens. To SentencePiece it is all one word. */
static void add_text(const tokenizer *self, const char *start, size_t size, tokens *out) {
    char *copy = memcpy(zeros(size, 1), start, size), *word = zeros(size + 1, sizeof SPACE_MARK);
    for (const char *at = copy; *at;) {
        char *to = word + sprintf(word, "%s", self->adds_space ? SPACE_MARK : "");
        for (const char *end = self->rules ? end_of_word(self->rules, at) : copy + size; at < end; at++) {
            const int letter = self->letter_of_byte[(unsigned char)*at];
            if (self->rules && letter >= 0x80)
                to += sprintf(to, "%c%c", 0xC0 | letter >> 6, 0x80 | (letter & 0x3F));
            else
                to += *at == ' ' ? sprintf(to, "%s", SPACE_MARK) : sprintf(to, "%c", *at);
        }
        add_word(self, word, out);
    }
    free(copy), free(word);
}

tokens tokenize(tokenizer *self, const char *prompt) {
    enum { MOST_FOR_A_BYTE = 6 }; /* a space and the one put before it, each spelled in three bytes */
    tokens out = {zeros(MOST_FOR_A_BYTE * strlen(prompt) + 2, sizeof *out.ids)};
    if (self->rules)
        self->merges.strings =
            gguf_array(self->file, "tokenizer.ggml.merges", GGUF_STRING, &self->merges.count);
    fill_slots(&self->vocabulary), fill_slots(&self->merges);

    if (self->adds_begin) out.ids[out.count++] = self->begin;
    const char *start = prompt, *at = prompt;
    while (*at) {
        size_t longest = 0;
        int32_t id = 0;
        for (const int32_t *special = self->specials; *special >= 0; special++) {
            const text name = self->vocabulary.strings[*special];
            if (name.size > longest && strncmp(at, name.bytes, name.size) == 0 &&
                !memchr(name.bytes, 0, name.size))
                longest = name.size, id = *special;
        }
        if (longest) add_text(self, start, at - start, &out), out.ids[out.count++] = id, start = at + longest;
        at += longest ? longest : 1;
    }
    add_text(self, start, at - start, &out);
    if (self->adds_end) out.ids[out.count++] = self->end;
    free(self->vocabulary.slots), free(self->merges.slots), free(self->merges.strings);
    return out;
}

/* ---- Tokens to text ---- */

bool ends_text(const tokenizer *self, int32_t id) { return id == self->end || self->types[id] == CONTROL; }

void print_token(const tokenizer *self, int32_t id) {
    const text name = self->vocabulary.strings[id];
    char *copy = memcpy(zeros(name.size, 1), name.bytes, name.size);
    if (self->types[id] == BYTE && name.size == strlen("<0x00>")) putchar((int)strtol(copy + 1, NULL, 16));
    for (const char *at = copy; self->types[id] != BYTE && *at; at += first_character(at).size) {
        const character one = first_character(at);
        if (self->rules && self->types[id] == NORMAL)
            putchar(byte_of(self, one));
        else if (!self->rules && strncmp(at, SPACE_MARK, strlen(SPACE_MARK)) == 0)
            putchar(' ');
        else
            fwrite(at, 1, one.size, stdout);
    }
    free(copy);
}
