/* c = a @ b, for matrices of any shapes and strides. A block computes SIDE x SIDE elements, DEPTH terms at a
 * time. While it multiplies one stage of its shared memory, the others are being fetched, so STAGES is at
 * least 2. THREADS and SIDE are powers of two. */

#define TILE_TYPE F16

enum { PLANES = THREADS / PLANE_SIZE, ACROSS = PLANES >= 16 ? 4 : PLANES >= 2 ? 2 : 1 };
enum { ROWS = SIDE / (PLANES / ACROSS), COLS = SIDE / ACROSS }; /* of one plane's sums */
enum { A_BYTES = TILE_BYTES(SIDE, DEPTH), STAGE_BYTES = A_BYTES + TILE_BYTES(DEPTH, SIDE) };

FN tile left(SHARED u8 *shared, int step) {
    return tile_at(shared + step % STAGES * STAGE_BYTES, SIDE, DEPTH);
}
FN tile right(SHARED u8 *shared, int step) {
    return tile_at(shared + step % STAGES * STAGE_BYTES + A_BYTES, DEPTH, SIDE);
}

FN void fetch(SHARED u8 *shared, tensor a, tensor b, int step) {
    tile_fetch(left(shared, step), a, 0, (i64)block_id(0) * SIDE, (i64)step * DEPTH);
    tile_fetch(right(shared, step), b, 0, (i64)step * DEPTH, (i64)block_id(1) * SIDE);
}

FN void tile_product(SHARED u8 *shared, tensor a, tensor b, tensor c) {
    const int row = plane_id() / ACROSS * ROWS, col = plane_id() % ACROSS * COLS;
    const tile_layout own = tile_layout_of(ROWS, COLS, shared + plane_id() * TILE_SPARE_BYTES(16, COLS));
    accumulator sums[TILE_SUMS(ROWS, COLS)];
    tile_clear(own, sums);
    for (int step = 0; step < STAGES - 1; step++) fetch(shared, a, b, step);
    for (int step = 0; (i64)step * DEPTH < a.shape[1]; step++) {
        tile_await(2 * (STAGES - 2)); /* this step's tiles have come, and all have read the last step's */
        fetch(shared, a, b, step + STAGES - 1);
        tile_multiply(own, sums, left(shared, step), row, right(shared, step), col);
    }
    tile_await(0); /* the stages become the planes' spare memory */
    tile_store(own, sums, c, 0, (i64)block_id(0) * SIDE + row, (i64)block_id(1) * SIDE + col);
}
