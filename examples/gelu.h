/* y = gelu(x), for contiguous tensors of one axis and any float types. */

enum { COUNT = 8 }; /* of a thread's elements */

FN void vector_gelu(SHARED u8 *shared, tensor x, tensor y) {
    const i64 first = ((i64)block_id(0) * THREADS + thread_id()) * COUNT, left = x.shape[0] - first;
    f32 values[COUNT];
    load_vector(x, first, left, values, COUNT);
    UNROLLED(i, COUNT) values[i] = type_bytes(y.type) > 2 ? gelu(values[i]) : gelu_approximate(values[i]);
    store_vector(y, first, left, values, COUNT);
}
