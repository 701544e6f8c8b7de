/* y = softmax(scale * x) along each row, for any float types and strides. A block takes one row, and needs a
 * float of shared memory for each of its threads, whose number is a power of two. */

/* The largest of the threads' values, or their sum, in every thread. */
FN f32 reduce(SHARED f32 *values, f32 own, bool is_sum) {
    const int t = thread_id();
    values[t] = own;
    sync_block();
    for (int step = THREADS / 2; step > 0; step /= 2) {
        if (t < step) values[t] = is_sum ? values[t] + values[t + step] : fmaxf(values[t], values[t + step]);
        sync_block();
    }
    const f32 result = values[0];
    sync_block();
    return result;
}

FN f32 logit(tensor x, scalar scale, i64 row, i64 col) {
    return scalar_f32(scale) * load_f32(x, row * x.strides[0] + col * x.strides[1]);
}

FN void row_softmax(SHARED u8 *shared, tensor x, scalar scale, tensor y) {
    const i64 row = block_id(0), cols = x.shape[1];
    f32 top = -INFINITY, total = 0;
    for (i64 col = thread_id(); col < cols; col += THREADS) top = fmaxf(top, logit(x, scale, row, col));
    top = reduce((SHARED f32 *)shared, top, false);
    for (i64 col = thread_id(); col < cols; col += THREADS) total += expf(logit(x, scale, row, col) - top);
    total = reduce((SHARED f32 *)shared, total, true);
    for (i64 col = thread_id(); col < cols; col += THREADS)
        store_f32(y, row * y.strides[0] + col * y.strides[1], expf(logit(x, scale, row, col) - top) / total);
}
