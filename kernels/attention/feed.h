/* From attention's tensors to their stages, by all the THREADS of a block. fetch() starts a stage's loads
 * once no warp reads it any more, and arrive() ends them. */
#pragma once
#include "attention/tiled_contract.h"
#include "attention/work.h"
#include "words.h"
#if HAS_MMA || HAS_ASYNC_COPIES
#include "warp.h"
#endif

typedef struct held {
    u32 words[MOST_HELD][WIDEST_ACCESS / 4];
} held;

/* A line of a stage, and whose it is. `index` counts from its sequence's start. */
typedef struct line {
    int head, index;
} line;

FN bool is_of_keys(int slot) {
    return slot == SLOT_K || slot == SLOT_V || slot == SLOT_DK || slot == SLOT_DV;
}

/* Line `number` of a stage that starts with `first`. Only a tile of queries has several heads. */
FN line line_of(const work *w, int slot, line first, int number) {
    const bool is_packed = !OWNS_KEYS && !is_of_keys(slot);
    const line made = {is_of_keys(slot) ? w->kv_head
                       : is_packed      ? head_of_row(w, number)
                                        : first.head,
                       is_packed ? query_of_row(w, number) : first.index + number};
    return made;
}

/* A line that does not exist is all zeros, or on a bad page all ones, which in every type are NaN. */
typedef struct source {
    const GLOBAL u8 *start;
    bool exists, is_bad;
} source;

FN source source_of(call c, const work *w, feed of, line at) {
    const sequence side = is_of_keys(of.slot) ? w->keys : w->queries;
    source made = {element_address(c, of.slot, of.type, w->batch, at.head, side.start + at.index, 0),
                   at.index < side.length, false};
    if (HAS(SLOT_PAGES) && is_of_keys(of.slot)) {
        const int page = made.exists ? page_of(c, w->batch, at.index) : -1;
        made.start = element_address(c, of.slot, of.type, page, at.head, place_in_page(c, at.index), 0);
        made.exists = is_in_pool(c, page), made.is_bad = is_bad_page(c, page);
    }
    return made;
}

/* Where a thread's load (i, j) lies in the stage. */
FN int own_line(feed of, int i) {
    const u32 across = threads_on_line(of, THREADS);
    return (int)((u32)thread_id() / across + i * (THREADS / across));
}
FN int own_element(feed of, int j) {
    const u32 across = threads_on_line(of, THREADS);
    return (int)((u32)thread_id() % across + j * across) * of.vector;
}
FN int own_offset(feed of, int i, int j) {
    return of.start + own_line(of, i) * of.pitch + own_element(of, j) * TYPE_BYTES(Q_TYPE);
}

/* Whether that load starts before `end`. For most, this is known at compile time. */
FN bool is_before(feed of, int j, int end) {
    return (j + 1) * threads_on_line(of, THREADS) * of.vector <= end || own_element(of, j) < end;
}
FN bool has_line(feed of, int i) {
    return of.lines * threads_on_line(of, THREADS) % THREADS == 0 || own_line(of, i) < of.lines;
}

/* Two codes of e4m3 as two of q's 16-bit type, which holds them exactly. A code's magnitude, one place below
 * the sign of an f16, is 1/256 of its value, and one more bit of exponent keeps a NaN one. */
FN u32 widened_pair(u32 codes) {
    const u32 both = (codes & 0xff) << 8 | (codes & 0xff00) << 16, sizes = both & 0x7f007f00;
    u32 halves = (both ^ sizes) | (sizes | ((sizes + 0x01000100) & 0x80008000u)) >> 1;
    f32 factor = 256;
#if HAS_NATIVE_MATH
    if (HAS_NATIVE_FP8) halves = tw_native_e4m3_to_f16((u16)codes), factor = 1;
    if (HAS_NATIVE_FP8 && Q_TYPE == F16) return halves;
#endif
    const f32 low = decode_f32(F16, halves & 0xffff) * factor, high = decode_f32(F16, halves >> 16) * factor;
    return Q_TYPE == F16 ? encode_pair(F16, low, high) : f32_bits(low) >> 16 | (f32_bits(high) & 0xffff0000u);
}

/* A feed has q's type or e4m3. */
FN void stage_vector(feed of, SHARED u8 *to, const u32 *words) {
    const bool in_pairs = TYPE_BYTES(Q_TYPE) == 2 && of.vector > 1;
    u32 staged[WIDEST_ACCESS];
    UNROLLED(i, of.type == Q_TYPE ? 0 : in_pairs ? of.vector / 2 : of.vector)
        staged[i] = in_pairs ? widened_pair((u32)get_code(words, U16, i))
                             : (u32)encode_f32(Q_TYPE, decode_f32(of.type, get_code(words, of.type, i)));
    UNROLLED(i, of.type == Q_TYPE ? WORDS(Q_TYPE, of.vector) : 0) staged[i] = words[i];
    store_shared(to, staged, of.vector * TYPE_BYTES(Q_TYPE));
}

FN void fetch_vector(call c, feed of, source from, int i, int j, SHARED u8 *arena, u32 *words) {
    const i64 stride = of.vector > 1 ? 1 : c.p->shape->views[of.slot].col[0];
    const GLOBAL u8 *address = from.start + own_element(of, j) * stride * TYPE_BYTES(of.type);
    const bool exists = from.exists && is_before(of, j, of.size);
    UNROLLED(word, WIDEST_ACCESS / 4) words[word] = from.is_bad ? ~0u : 0;
    if (!has_line(of, i) || !is_before(of, j, of.padded)) return;
#if HAS_ASYNC_COPIES
    if (of.way == BY_COPIES && !from.is_bad) {
        copy_async(shared_address(arena) + own_offset(of, i, j), address, WIDEST_ACCESS, exists);
        return;
    }
#endif
    if (of.way != BY_COPIES && exists) load_global(words, address, of.vector * TYPE_BYTES(of.type));
    if (of.way != BY_REGISTERS) stage_vector(of, arena + own_offset(of, i, j), words);
}

FN void fetch(call c, const work *w, feed of, line first, SHARED u8 *arena, held *hold) {
    const int down = loads_down(of, THREADS), along = loads_along(of, THREADS);
    u32 words[WIDEST_ACCESS / 4];
    if (of.way == AT_FETCH) {
        ROLLED(i, down) {
            const source from = source_of(c, w, of, line_of(w, of.slot, first, own_line(of, i)));
            REPEATED(j, along) fetch_vector(c, of, from, i, j, arena, words);
        }
        return;
    }
    UNROLLED(i, down) {
        const source from = source_of(c, w, of, line_of(w, of.slot, first, own_line(of, i)));
        UNROLLED(j, along) {
            fetch_vector(c, of, from, i, j, arena, words);
            UNROLLED(word, of.way == BY_REGISTERS ? WIDEST_ACCESS / 4 : 0)
                hold->words[i * along + j][word] = words[word];
        }
    }
}

FN void deposit(feed of, SHARED u8 *arena, const held *hold) {
    const int along = loads_along(of, THREADS);
    UNROLLED(load, of.way == BY_REGISTERS ? loads_down(of, THREADS) * along : 0) {
        const int i = load / along, j = load % along;
        if (has_line(of, i) && is_before(of, j, of.padded))
            stage_vector(of, arena + own_offset(of, i, j), hold->words[load]);
    }
}

/* Waits for the whole block, and for every copy that it has started. */
FN void await_block(void) {
#if HAS_ASYNC_COPIES
    commit_copies();
    await_copies(0);
#endif
    sync_block();
}

FN void arrive(feed of, SHARED u8 *arena, const held *hold) {
    deposit(of, arena, hold);
    await_block();
}

/* For a stage that is filled once. It can be read after the next arrive(). */
FN void keep(call c, const work *w, feed of, SHARED u8 *arena) {
    const line first = {w->head, w->first};
    held hold;
    fetch(c, w, of, first, arena, &hold);
    deposit(of, arena, &hold);
}
