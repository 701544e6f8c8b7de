/* Collects a SPIR-V module's instructions in the sections that the format wants, each declaration once. */
#pragma once
#include "translate/context.h"
#include "translate/spirv.h"

typedef uint32_t spv_id;
typedef enum section { CAPABILITIES, EXTENSIONS, HEADER, DECORATIONS, DECLARATIONS, BODY, SECTIONS } section;

typedef struct words {
    const uint32_t *items;
    int count;
} words;
#define WORDS_OF(...)                                                                                        \
    ((words){(const uint32_t[]){__VA_ARGS__}, (int)TW_COUNT(((const uint32_t[]){__VA_ARGS__}))})

enum { TW_DECLARATION_BUCKETS = 1024 };

typedef struct assembler {
    translation *t;
    TW_LIST(uint32_t) sections[SECTIONS];
    struct declaration *declarations[TW_DECLARATION_BUCKETS];
    spv_id last_id;
} assembler;

static inline spv_id tw_new_id(assembler *to) { return ++to->last_id; }

/* The first word is the opcode. */
void tw_assemble(assembler *to, section where, words instruction);
#define TW_ASSEMBLE(to, where, ...) tw_assemble(to, where, WORDS_OF(__VA_ARGS__))
/* These two lengthen a section's last instruction, which starts at `start`. */
void tw_assemble_more(assembler *to, section where, int start, words more);
void tw_assemble_string(assembler *to, section where, int start, const char *string);

/* The id of a type or a constant, which is declared unless it has been. It is given without its id. */
spv_id tw_declared(assembler *to, words instruction);
#define TW_DECLARED(to, ...) tw_declared(to, WORDS_OF(__VA_ARGS__))
/* `extension` is NULL for a capability of the core. */
void tw_need(assembler *to, uint32_t capability, const char *extension);

void tw_append_module(const assembler *from, tw_text *binary);
