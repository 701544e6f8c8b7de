/* tw_elementwise.follow_chain. A few vectors stay in registers while the links are interpreted, so that
 * arithmetic costs no store and little dispatch. Include it after an instruction set's verbs (see vector.h).
 */
#pragma once
#include "cpu/simd/convert.h"
#include "cpu/simd/reduce.h"

enum { HELD = 8 };    /* vectors */
enum { PAGE = 4096 }; /* bytes, at whose end the hardware stops fetching ahead */

/* The first `count` lanes, or if that is 0, all. */
INLINE vector load_lanes(tw_type type, const char *from, int64_t count) {
    if (type == TW_F32) return count ? load_part(from, first_bytes(4 * count)) : load(from);
    char some[2 * LANES] = {0};
    if (count) from = memcpy(some, from, (size_t)(2 * count));
#if !defined(__F16C__) && !defined(__aarch64__)
    vector values;
    for (int i = 0; type == TW_F16 && i < LANES; i++)
        values[i] = decode_f32(F16, load_code(F16, (const u8 *)from, i));
    if (type == TW_F16) return values;
#endif
    return widen(type, from);
}

INLINE void store_lanes(tw_type type, char *to, vector x, int64_t count) {
    if (type == TW_F32) {
        count ? store_part(to, first_bytes(4 * count), x) : store(to, x);
        return;
    }
    const lane_halves codes = type == TW_BF16 ? narrow_to_bf16(x) : narrow_to_f16(x);
    memcpy(to, &codes, count ? (size_t)(2 * count) : sizeof codes);
}

INLINE vector linked(tw_verb verb, vector held, vector other) {
    switch (verb) {
    case TW_LOAD: return other;
    case TW_ADD: return held + other;
    case TW_SUBTRACT: return held - other;
    case TW_SUBTRACT_FROM: return other - held;
    case TW_MULTIPLY: return held * other;
    case TW_DIVIDE: return held / other;
    default: return other / held;
    }
}

INLINE void follow_link(tw_verb verb, tw_source source, vector *held, int vectors, int64_t count, char *line,
                        int64_t at) {
    const tw_type type = source == TW_FROM_BF16 ? TW_BF16 : source == TW_FROM_F16 ? TW_F16 : TW_F32;
    const int64_t size = type == TW_F32 ? 4 : 2;
    const vector same = source == TW_REPEATED ? broadcast(4, line) : (vector){0};
    char *first = (char *)opaque_pointer(line + at * size);
    if (vectors == HELD && (verb == TW_LOAD || verb == TW_STORE))
        UNROLLED_FOR(int64_t i = 0; i < HELD * LANES * size; i += 64)
            __builtin_prefetch((const char *)((uintptr_t)first + PAGE + (uintptr_t)i));
    if (verb == TW_STORE && type == TW_BF16 && vectors > 1) {
        UNROLLED_FOR(int64_t i = 0; i < vectors; i += 2)
            store(first + i * LANES * size, narrow_two_to_bf16(held[i], held[i + 1]));
        return;
    }
    UNROLLED_FOR(int64_t i = 0; i < vectors; i++) {
        if (verb == TW_STORE)
            store_lanes(type, first + i * LANES * size, held[i], count);
        else
            held[i] = linked(verb, held[i],
                             source == TW_REPEATED ? same
                             : source == TW_ITSELF ? held[i]
                                                   : load_lanes(type, first + i * LANES * size, count));
    }
}

/* clang-format off */
#define LINK(verb, source)                                                        \
    case (verb) * TW_SOURCES + (source):                                          \
        follow_link(verb, source, held, vectors, count, row_of(link->rows, line), at); \
        break;
#define IN_MEMORY(verb) LINK(verb, TW_FROM_F32) LINK(verb, TW_FROM_BF16) LINK(verb, TW_FROM_F16)
#define ARITHMETIC(verb) IN_MEMORY(verb) LINK(verb, TW_REPEATED) LINK(verb, TW_ITSELF)

/* Takes `vectors` through the chain from element `at` of a line, or if `count` is not 0, so many lanes of one.
 * The sums turn so that the next vector's is the first, which their folding does not notice. */
INLINE void follow_links(const tw_chain *chain, int vectors, int64_t count, int64_t line, int64_t at, vector sums[4]) {
    vector held[HELD];
    const tw_link *link = chain->links, *end = link + chain->count;
    if (link->code == TW_FROM_F32)
        follow_link(TW_LOAD, TW_FROM_F32, held, vectors, count, row_of(link->rows, line), at);
    else if (link->code == TW_FROM_BF16)
        follow_link(TW_LOAD, TW_FROM_BF16, held, vectors, count, row_of(link->rows, line), at);
    else
        follow_link(TW_LOAD, TW_FROM_F16, held, vectors, count, row_of(link->rows, line), at);
    while (++link < end)
        switch (link->code) {
            ARITHMETIC(TW_ADD) ARITHMETIC(TW_SUBTRACT) ARITHMETIC(TW_SUBTRACT_FROM)
            ARITHMETIC(TW_MULTIPLY) ARITHMETIC(TW_DIVIDE) ARITHMETIC(TW_DIVIDE_INTO) IN_MEMORY(TW_STORE)
        default: __builtin_unreachable();
        }
    if (!chain->totals) return;
    if (count) held[0] = pick(lane_numbers() < (f32)count, held[0], all(0));
    UNROLLED_FOR(int i = 0; i < vectors; i++) {
        const vector sum = sums[0] + held[i];
        sums[0] = sums[1], sums[1] = sums[2], sums[2] = sums[3], sums[3] = sum;
    }
}
/* clang-format on */
#undef LINK
#undef IN_MEMORY
#undef ARITHMETIC

static void follow_chain(const tw_chain *chain, int64_t lines, int64_t length) {
    const int64_t run = chain->totals ? TW_SUMMED_RUN : length;
    for (int64_t line = 0; line < lines; line++)
        for (int64_t at = 0; at < length;) {
            const int64_t end = tw_min(at + run, length);
            vector sums[4] = {0};
            for (; at + HELD * LANES <= end; at += HELD * LANES) follow_links(chain, HELD, 0, line, at, sums);
            if (at + HELD / 2 * LANES <= end)
                follow_links(chain, HELD / 2, 0, line, at, sums), at += HELD / 2 * LANES;
            for (; at + LANES <= end; at += LANES) follow_links(chain, 1, 0, line, at, sums);
            if (at < end) follow_links(chain, 1, end - at, line, at, sums), at = end;
            if (chain->totals) chain->totals[line].real += folded(TW_F32, sums)[0];
        }
}
