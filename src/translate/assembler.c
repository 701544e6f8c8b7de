#include "translate/assembler.h"

enum { VERSION_1_5 = 0x10500, LENGTH_SHIFT = 16 };

typedef struct declaration {
    struct declaration *next;
    spv_id id;
    int count;
    uint32_t items[];
} declaration;

void tw_assemble_more(assembler *to, section where, int start, words more) {
    for (int i = 0; i < more.count; i++) TW_PUSH(to->t, to->sections[where], more.items[i]);
    to->sections[where].items[start] += (uint32_t)more.count << LENGTH_SHIFT;
}

void tw_assemble(assembler *to, section where, words instruction) {
    tw_assemble_more(to, where, to->sections[where].count, instruction);
}

void tw_assemble_string(assembler *to, section where, int start, const char *string) {
    const size_t length = strlen(string);
    for (size_t at = 0; at <= length; at += 4) {
        uint32_t word = 0;
        for (size_t i = at; i < at + 4 && i < length; i++) word |= (uint32_t)string[i] << 8 * (i - at);
        tw_assemble_more(to, where, start, WORDS_OF(word));
    }
}

/* A new entry has the id 0. */
static declaration *entry_for(assembler *to, words key) {
    const size_t bytes = (size_t)key.count * sizeof *key.items;
    uint64_t hash = 0;
    for (int i = 0; i < key.count; i++) hash = tw_mix(hash, key.items[i]);
    declaration **link = &to->declarations[hash % TW_DECLARATION_BUCKETS];
    for (; *link; link = &(*link)->next, tw_spend(to->t, 1))
        if ((*link)->count == key.count && memcmp((*link)->items, key.items, bytes) == 0) return *link;
    *link = tw_zeros(to->t, sizeof **link + bytes);
    (*link)->count = key.count;
    memcpy((*link)->items, key.items, bytes);
    return *link;
}

spv_id tw_declared(assembler *to, words instruction) {
    declaration *entry = entry_for(to, instruction);
    if (entry->id) return entry->id;
    /* A constant's id comes after its type. */
    const uint32_t op = instruction.items[0];
    const int before = op >= SpvOpConstantTrue && op <= SpvOpConstantComposite ? 2 : 1,
              start = to->sections[DECLARATIONS].count;
    entry->id = tw_new_id(to);
    tw_assemble(to, DECLARATIONS, (words){instruction.items, before});
    tw_assemble_more(to, DECLARATIONS, start, WORDS_OF(entry->id));
    tw_assemble_more(to, DECLARATIONS, start,
                     (words){instruction.items + before, instruction.count - before});
    return entry->id;
}

void tw_need(assembler *to, uint32_t capability, const char *extension) {
    declaration *entry = entry_for(to, WORDS_OF(SpvOpCapability, capability));
    if (entry->id) return;
    entry->id = UINT32_MAX;
    TW_ASSEMBLE(to, CAPABILITIES, SpvOpCapability, capability);
    if (!extension) return;
    const int start = to->sections[EXTENSIONS].count;
    TW_ASSEMBLE(to, EXTENSIONS, SpvOpExtension);
    tw_assemble_string(to, EXTENSIONS, start, extension);
}

void tw_append_module(const assembler *from, tw_text *binary) {
    const uint32_t head[] = {SpvMagicNumber, VERSION_1_5, 0, from->last_id + 1, 0};
    tw_append(binary, head, sizeof head);
    for (int i = 0; i < SECTIONS; i++)
        if (from->sections[i].count)
            tw_append(binary, from->sections[i].items, (size_t)from->sections[i].count * sizeof(uint32_t));
}
