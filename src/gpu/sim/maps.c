/* Tensor maps: which are legal, and which bytes a box of one holds. */
#include "gpu/sim/cluster.h"
#include <string.h>

enum { MARK = 0x70616D74 };
_Static_assert(sizeof(sim_map) <= sizeof(tw_tensor_map), "a map fits its opaque bytes");

static tw_status check_range(const char *name, int axis, int64_t value, int64_t least, int64_t most,
                             int64_t step) {
    if (value >= least && value <= most && value % step == 0) return TW_OK;
    return tw_fail(TW_ERR_DEVICE,
                   "illegal tensor map: %s of axis %d is %lld; it must be %lld to %lld by %lld", name, axis,
                   (long long)value, (long long)least, (long long)most, (long long)step);
}

/* The bits that an im2col map has for each corner, and its loads for each tap. */
static int window_bits(int rank) { return 16 / (rank - 2); }

static tw_status check_window(const tw_map_layout *layout) {
    const int corner = 1 << (window_bits(layout->rank) - 1);
    TW_TRY(check_range("the count of pixels", 1, layout->pixels, 1, 1024, 1));
    for (int i = 0; i < layout->rank - 2; i++) {
        TW_TRY(check_range("the lower corner", i + 1, layout->lower[i], -corner, corner - 1, 1));
        TW_TRY(check_range("the upper corner", i + 1, layout->upper[i], -corner, corner - 1, 1));
        TW_TRY(check_range("the step", i + 1, layout->steps[i], 1, 8, 1));
        TW_TRY(check_range("the span between the corners", i + 1,
                           layout->extents[i + 1] + layout->upper[i] - layout->lower[i], 1, INT64_MAX, 1));
    }
    return TW_OK;
}

static tw_status check_layout(const tw_map_layout *layout, uintptr_t base, int element) {
    const int least_rank = layout->pixels ? 3 : 2, swizzle = layout->swizzle;
    if (!element) return tw_fail(TW_ERR_DEVICE, "illegal tensor map: %d is no type", (int)layout->type);
    if (layout->rank < least_rank || layout->rank > 5)
        return tw_fail(TW_ERR_DEVICE, "illegal tensor map: rank %d is not %d to 5", layout->rank, least_rank);
    if (!base || base % 16)
        return tw_fail(TW_ERR_DEVICE, "illegal tensor map: the address %#zx is null or not a multiple of 16",
                       base);
    if (swizzle && swizzle != 32 && swizzle != 64 && swizzle != 128)
        return tw_fail(TW_ERR_DEVICE, "illegal tensor map: swizzle %d is not 0, 32, 64 or 128", swizzle);
    for (int i = 0; i < layout->rank; i++) {
        TW_TRY(check_range("the extent", i, layout->extents[i], 1, 1LL << 32, 1));
        if (i) TW_TRY(check_range("the stride", i, layout->strides[i], 0, (1LL << 40) - 16, 16));
        if (!i || !layout->pixels) TW_TRY(check_range("the box", i, layout->box[i], 1, 256, 1));
    }
    /* The hardware also takes a box narrower than its swizzle, but its layout is not known here. */
    TW_TRY(check_range("the box in bytes", 0, (int64_t)layout->box[0] * element, swizzle ? swizzle : 16,
                       swizzle ? swizzle : 2048, 16));
    return layout->pixels ? check_window(layout) : TW_OK;
}

tw_status tw_sim_encode_map(tw_gpu *gpu, const tw_map_layout *layout, tw_tensor_map *map) {
    if (!gpu->chip.has_tensor_maps)
        return tw_fail(TW_ERR_DEVICE, "illegal tensor map: %s has none", gpu->device.name);
    const int element = (int)tw_type_size(layout->type);
    unsigned char *buffer = layout->address.buffer;
    sim_map made = {.base = buffer ? buffer + layout->address.offset : NULL,
                    .buffer = buffer,
                    .pixels = (int16_t)layout->pixels,
                    .rank = (uint8_t)layout->rank,
                    .swizzle = (uint8_t)layout->swizzle,
                    .element = (uint8_t)element,
                    .rounds = layout->type == TW_TF32,
                    .mark = MARK};
    TW_TRY(check_layout(layout, (uintptr_t)made.base, element));
    for (int i = 0; i < layout->rank; i++) {
        made.extents[i] = layout->extents[i];
        made.box[i] = (int16_t)layout->box[i];
        if (i) made.strides[i - 1] = layout->strides[i];
    }
    for (int i = 0; i < 3; i++) {
        made.lower[i] = (int16_t)layout->lower[i];
        made.upper[i] = (int16_t)layout->upper[i];
        made.steps[i] = (int16_t)layout->steps[i];
    }
    memset(map, 0, sizeof *map);
    memcpy(map, &made, sizeof made);
    return TW_OK;
}

static void set_taps(sim_box *box, const int *tap) {
    const sim_map *map = &box->map;
    for (int i = 0; i < map->rank - 2; i++) {
        box->tap[i] = tap[i];
        if (tap[i] < 0 || tap[i] >> window_bits(map->rank))
            tw_sim_fault("illegal box: tap %d of axis %d needs more than %d bits", tap[i], i + 1,
                         window_bits(map->rank));
        if (box->at[i + 1] < map->lower[i] || box->at[i + 1] >= map->extents[i + 1] + map->upper[i])
            tw_sim_fault("illegal box: coordinate %d of axis %d lies outside the corners", box->at[i + 1],
                         i + 1);
    }
}

sim_box tw_sim_box(const void *map, int rank, const int *at, const int *tap, unsigned address, bool stores) {
    const char *instruction = stores ? "store_box" : tap ? "load_patches" : "load_box";
    sim_box box = {0};
    tw_sim_check_access(map, sizeof(tw_tensor_map), 0);
    memcpy(&box.map, map, sizeof box.map);
    if ((uintptr_t)map % 64 || box.map.mark != MARK)
        tw_sim_fault("illegal tensor map: that of %s is misaligned, or was never encoded", instruction);
    if (box.map.rank != rank || !box.map.pixels != !tap)
        tw_sim_fault("illegal tensor map: %s of rank %d on %s map of rank %d", instruction, rank,
                     box.map.pixels ? "an im2col" : "a tiled", box.map.rank);
    if ((int64_t)at[0] * box.map.element % 16)
        tw_sim_fault("misaligned access: %s starts at element %d of a row, not at a multiple of 16 bytes",
                     instruction, at[0]);
    int64_t bytes = (int64_t)box.map.element * (tap ? box.map.pixels : 1);
    for (int i = 0; i < rank; i++) {
        if (stores && at[i] < 0) tw_sim_fault("illegal box: store_box at coordinate %d of axis %d", at[i], i);
        box.at[i] = at[i];
        if (!i || !tap) bytes *= box.map.box[i];
    }
    if (tap) set_taps(&box, tap);
    box.bytes = (int)tw_min(bytes, INT32_MAX);
    const sim_block *block = tw_sim.self->block;
    box.offset = (unsigned)(tw_sim_shared(block, address, box.bytes, 128, instruction) - block->arena);
    return box;
}

/* Moves `at` on to the box's next row: through the box, or from window to window between the corners. */
static void advance(const sim_box *box, int64_t at[5]) {
    const sim_map *map = &box->map;
    int axis = 1;
    for (; axis < map->rank - 1; axis++) {
        at[axis] += map->pixels ? map->steps[axis - 1] : 1;
        if (at[axis] <
            (map->pixels ? map->extents[axis] + map->upper[axis - 1] : box->at[axis] + map->box[axis]))
            return;
        at[axis] = map->pixels ? map->lower[axis - 1] : box->at[axis];
    }
    at[axis]++;
}

/* NULL for a row outside the tensor. */
static unsigned char *find_row(const sim_box *box, const int64_t at[5]) {
    unsigned char *row = box->map.base;
    for (int axis = 1; axis < box->map.rank; axis++) {
        const int64_t position = at[axis] + (axis < 4 ? box->tap[axis - 1] : 0);
        if (position < 0 || position >= box->map.extents[axis]) return NULL;
        row += position * box->map.strides[axis - 1];
    }
    return row;
}

static void round_to_tf32(unsigned char piece[16]) {
    uint32_t words[4];
    memcpy(words, piece, 16);
    for (int i = 0; i < 4; i++) {
        const bool is_nan = (words[i] & 0x7FFFFFFF) > 0x7F800000;
        words[i] = (is_nan ? words[i] | 0x400000 : words[i] + 0xFFF + (words[i] >> 13 & 1)) & ~0x1FFFU;
    }
    memcpy(piece, words, 16);
}

void tw_sim_move_box(const sim_box *box, unsigned char *arena, bool stores) {
    const sim_map *map = &box->map;
    const int64_t first = (int64_t)box->at[0] * map->element,
                  end = first + (int64_t)map->box[0] * map->element;
    int64_t at[5] = {0, box->at[1], box->at[2], box->at[3], box->at[4]};
    for (unsigned offset = box->offset; offset < box->offset + (unsigned)box->bytes; advance(box, at)) {
        unsigned char *row = find_row(box, at);
        for (int64_t x = first; x < end; x += 16, offset += 16) {
            unsigned char *piece = arena + tw_sim_swizzle(offset, map->swizzle);
            if (!stores) memset(piece, 0, 16);
            const int64_t inside = map->extents[0] * map->element - x;
            if (!row || x < 0 || inside <= 0) continue;
            const size_t size = stores ? 16 : (size_t)tw_min(inside, 16);
            if (!tw_sim_lies_within(map->buffer, row + x, size))
                tw_sim_fault(
                    "global access out of bounds: a box %s %zu bytes at offset %td from its map's address",
                    stores ? "writes" : "reads", size, row + x - map->base);
            memcpy(stores ? row + x : piece, stores ? piece : row + x, size);
            if (map->rounds && !stores) round_to_tf32(piece);
        }
    }
}
