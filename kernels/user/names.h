/* Every name of the language, as the front end (src/translate/check.h) sees it. No device compiles this, and
 * docs/kernels.md says what the names mean.
 *
 * A group names the header that defines it, which a kernel gets only if it uses the group. In a function:
 *
 *     = name       is the library's name for it
 *     room         is a parameter that the user does not write
 *     rows, cols   must be constants that suit a tile
 *     const        as the result lets a call stand where a constant must
 *
 * A name may be declared again for other types. A call takes the first to which its numbers widen. This
 * file's own macros stay defined, and so have names that C reserves. */
#pragma once
/* clang-format off */

#define _Pragma(text)
#define __restrict __restrict__
#define true 1
#define false 0

#define F16 1
#define BF16 2
#define F32 3
#define F64 4
#define TF32 5
#define FLEX32 6
#define E4M3 7
#define E5M2 8
#define E2M1 9
#define E2M3 10
#define E3M2 11
#define UE8M0 12
#define I8 13
#define I16 14
#define I32 15
#define I64 16
#define U8 17
#define U16 18
#define U32 19
#define U64 20

#if HAS_F64
#define _IF_F64(...) __VA_ARGS__
#else
#define _IF_F64(...)
#endif
#define _ROOM SHARED u8 *room,
#if HAS_SHUFFLE
#define _PLANE_ROOM
#else
#define _PLANE_ROOM _ROOM
#endif

#define _FLOATS(X) X(f32) _IF_F64(X(f64))
#define _NUMBERS(X) X(i32) X(u32) X(i64) X(u64) _FLOATS(X)

#define _ELEMENTS(T) T scalar_##T(scalar); T load_##T(tensor, i64); void store_##T(tensor, i64, T);
#define _OF_1(name) f32 name##f(f32); _IF_F64(f64 name(f64) = tw_##name##_of_f64;)
#define _OF_2(name) f32 name##f(f32, f32); _IF_F64(f64 name(f64, f64) = tw_##name##_of_f64;)
extern "user.h" {
    typedef signed char i8; typedef short i16; typedef int i32; typedef long i64;
    typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long u64;
    typedef float f32;
    _IF_F64(typedef double f64;)
    typedef __vector { u32 x, y; } u32x2;
    typedef __vector { u32 x, y, z, w; } u32x4;
    f32 INFINITY, NAN;

    typedef struct tensor {
        GLOBAL u8 *data;
        int type, rank;
        i64 shape[_RANK_LIMIT], strides[_RANK_LIMIT];
    } tensor;
    typedef struct scalar { int type; u64 code; } scalar;
    int type_bytes(int) = tw_type_bytes;
    _ELEMENTS(i64) _FLOATS(_ELEMENTS)

    int thread_id(void); int block_id(int); int block_count(int);
    void sync_block(void);
    u32 atomic_add_u32(GLOBAL u32 *, u32);
    u32 f32_bits(f32); f32 bits_f32(u32);
    _IF_F64(u64 f64_bits(f64); f64 bits_f64(u64);)
    _OF_1(fabs) _OF_1(floor) _OF_1(ceil) _OF_1(trunc) _OF_1(rint) _OF_1(sqrt) _OF_1(exp) _OF_1(exp2)
    _OF_1(expm1) _OF_1(log) _OF_1(log2) _OF_1(log1p) _OF_1(sin) _OF_1(cos) _OF_1(tanh) _OF_1(erf)
    _OF_1(erfc) _OF_2(pow) _OF_2(fmod) _OF_2(fmin) _OF_2(fmax) _OF_2(copysign)
    f32 fmaf(f32, f32, f32); _IF_F64(f64 fma(f64, f64, f64) = tw_fma_of_f64;)
}

#define _VECTORS(T)                                                                                          \
    void load_vector(tensor, i64, i64, T *, int) = tw_load_vector_##T;                                       \
    void store_vector(tensor, i64, i64, const T *, int) = tw_store_vector_##T;
extern "user/vectors.h" { _VECTORS(i64) _FLOATS(_VECTORS) }

#define _CHOICES(T)                                                                                          \
    T min(T, T) = op_min_##T; T max(T, T) = op_max_##T; T clamp(T, T, T) = tw_clamp_##T;                     \
    T abs(T) = op_abs_##T; T relu(T) = tw_relu_##T;
#define _CURVES(T)                                                                                           \
    T rsqrt(T) = op_rsqrt_##T; T sigmoid(T) = op_sigmoid_##T; T silu(T) = op_silu_##T;                       \
    T gelu(T) = op_gelu_##T; T gelu_tanh(T) = op_gelu_tanh_##T;
#define _APPROXIMATE(name) f32 name##_approximate(f32) = op_##name##_approximate;
extern "user/functions.h" {
    _NUMBERS(_CHOICES) _FLOATS(_CURVES)
    f32 rsqrtf(f32) = op_rsqrt_f32;
    _APPROXIMATE(exp) _APPROXIMATE(log) _APPROXIMATE(sqrt) _APPROXIMATE(rsqrt) _APPROXIMATE(tanh)
    _APPROXIMATE(erf) _APPROXIMATE(sigmoid) _APPROXIMATE(silu) _APPROXIMATE(gelu)
    _APPROXIMATE(gelu_tanh)
}

#define _TOGETHER(T, team, room)                                                                             \
    T team##_sum(room T) = tw_##team##_sum_##T; T team##_scan(room T) = tw_##team##_scan_##T;                \
    T team##_min(room T) = tw_##team##_min_##T; T team##_max(room T) = tw_##team##_max_##T;
#define _TEAMS(T)                                                                                            \
    T shuffle(_PLANE_ROOM T, int lane) = tw_shuffle_##T;                                                     \
    _TOGETHER(T, plane, _PLANE_ROOM) _TOGETHER(T, block, _ROOM)
extern "user/teams.h" {
    int lane_id(void) = tw_lane_id; int plane_id(void) = tw_plane_id;
    void sync_plane(void) = tw_sync_plane; void sync_warp(void) = tw_sync_plane;
    _NUMBERS(_TEAMS)
    bool plane_any(_PLANE_ROOM bool) = tw_plane_any; bool plane_all(_PLANE_ROOM bool) = tw_plane_all;
    bool block_any(_ROOM bool) = tw_block_any; bool block_all(_ROOM bool) = tw_block_all;
    u64 plane_ballot(_PLANE_ROOM bool) = tw_plane_ballot;
}

#define _WHOLE_ATOMICS(T, space, in)                                                                         \
    T atomic_add(space T *, T) = tw_add_##T##in;                                                             \
    T atomic_compare_and_swap(space T *, T, T) = tw_swap_##T##in;                                            \
    T atomic_min(space T *, T) = tw_min_##T##in; T atomic_max(space T *, T) = tw_max_##T##in;
#define _ATOMICS(space, in)                                                                                  \
    _WHOLE_ATOMICS(i32, space, in) _WHOLE_ATOMICS(u32, space, in)                                            \
    f32 atomic_add(space f32 *, f32) = tw_add_f32##in;
extern "user/atomics.h" { _ATOMICS(GLOBAL, _in_global) _ATOMICS(SHARED, _in_shared) }

extern "user/quantized.h" {
    typedef struct {
        int rank;
        i64 shape[_RANK_LIMIT], strides[_RANK_LIMIT];
    } quantized;
    f32 load_quantized(quantized, i64, int, int) = tw_load_quantized;
    void load_quantized_vector(quantized, i64, int, int, f32 *, int) = tw_load_quantized_vector;
}

extern "user/tiles.h" {
    typedef struct { int rows, cols; } tile;
    const int TILE_BYTES(int rows, int cols);
    tile tile_at(SHARED u8 *, int rows, int cols) = tw_tile_at;
    tile tile_transposed(tile) = tw_tile_transposed;
    void tile_fetch(tile, tensor, i64, i64, i64) = tw_tile_fetch;
    void tile_set(tile, int, int, f32) = tw_tile_set;
    void tile_await(int) = tw_tile_await;

    typedef struct { int rows, cols; } tile_layout;
    typedef struct { f32 tw_hidden; } accumulator;
    const int TILE_SUMS(int rows, int cols); const int TILE_SPARE_BYTES(int rows, int cols);
    tile_layout tile_layout_of(int rows, int cols, SHARED u8 *) = tw_tile_layout_of;
    void tile_clear(tile_layout, accumulator *) = tw_tile_clear;
    void tile_multiply(tile_layout, accumulator *, tile, int, tile, int) = tw_tile_multiply;
    void tile_store(tile_layout, const accumulator *, tensor, i64, i64, i64) = tw_tile_store;

    const int TILE_OWN_ROWS(int rows); const int TILE_OWN_COLS(int cols);
    int tile_row(tile_layout, int) = tw_tile_row; int tile_col(tile_layout, int) = tw_tile_col;
    void tile_values(tile_layout, const accumulator *, f32 *) = tw_tile_values;
    void tile_row_max(tile_layout, f32 *) = tw_tile_row_max;
    void tile_row_sum(tile_layout, f32 *) = tw_tile_row_sum;
    void tile_scale_rows(tile_layout, accumulator *, const f32 *) = tw_tile_scale_rows;
    void tile_multiply_values(tile_layout, accumulator *, tile_layout, const f32 *, tile, int)
        = tw_tile_multiply_values;
};
/* clang-format on */
