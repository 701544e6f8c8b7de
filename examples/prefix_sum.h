/* y = cumsum(x) along each row, whose elements are neighbours. A block takes one row, a stretch at a time. */

enum { COUNT = 4 }; /* of a thread's elements in a stretch */

FN void prefix_sum(SHARED u8 *shared, tensor x, tensor y) {
    const i64 row = block_id(0), cols = x.shape[1];
    f32 carried = 0;
    for (i64 start = 0; start < cols; start += THREADS * COUNT) {
        const i64 col = start + thread_id() * COUNT;
        f32 values[COUNT];
        load_vector(x, row * x.strides[0] + col, cols - col, values, COUNT);
        UNROLLED(i, COUNT - 1) values[i + 1] += values[i];
        const f32 own = values[COUNT - 1], before = carried + block_scan(own) - own;
        UNROLLED(i, COUNT) values[i] += before;
        store_vector(y, row * y.strides[0] + col, cols - col, values, COUNT);
        carried += block_sum(own);
    }
}
