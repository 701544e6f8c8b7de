/* y = gelu(x), for contiguous tensors of one axis and any float types. A thread takes 16 bytes of x. */

FN void vector_gelu(SHARED u8 *shared, tensor x, tensor y) {
    const int count = 16 / type_bytes(x.type);
    const i64 first = ((i64)block_id(0) * THREADS + thread_id()) * count, left = x.shape[0] - first;
    f32 values[16];
    load_vector(x, first, left, values, count);
    UNROLLED(i, count) values[i] = type_bytes(y.type) > 2 ? gelu(values[i]) : gelu_approximate(values[i]);
    store_vector(y, first, left, values, count);
}
