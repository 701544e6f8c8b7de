/* y = cumsum(x) along each row, whose elements are neighbours. A block takes one row, a stretch at a time,
 * and needs a float of shared memory for each of its threads. */

enum { COUNT = 4 }; /* of a thread's elements in a stretch */

FN void prefix_sum(SHARED u8 *shared, tensor x, tensor y) {
    const i64 row = block_id(0), cols = x.shape[1];
    SHARED f32 *scans = (SHARED f32 *)shared;
    f32 carried = 0;
    for (i64 start = 0; start < cols; start += THREADS * COUNT) {
        const i64 col = start + thread_id() * COUNT;
        f32 values[COUNT];
        load_vector(x, row * x.strides[0] + col, cols - col, values, COUNT);
        UNROLLED(i, COUNT - 1) values[i + 1] += values[i];
        scans[thread_id()] = carried + block_scan(values[COUNT - 1]);
        sync_block();
        UNROLLED(i, COUNT) values[i] += thread_id() ? scans[thread_id() - 1] : carried;
        store_vector(y, row * y.strides[0] + col, cols - col, values, COUNT);
        carried = scans[THREADS - 1];
    }
}
