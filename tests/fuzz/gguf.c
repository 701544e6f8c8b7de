/* Whatever the bytes, examples/llama either refuses them, or finds a tensor that lies inside them and tokens
 * that are in the vocabulary. The bytes after the last zero are also the prompt. */
#define _DEFAULT_SOURCE 1
#include <setjmp.h>

#include "../../examples/llama/common.h"

/* The example fails by exiting, and leaves its memory to the system. Here both end with each input. */
typedef struct block {
    struct block *earlier;
    uint64_t data[];
} block;

static block *latest;
static jmp_buf refusal;

static void *zeros_of_this_input(size_t count, size_t size) {
    block *made = zeros(sizeof(block) + (count + 1) * size - 1, 1);
    made->earlier = latest, latest = made;
    return made->data;
}

#undef FAIL
#define FAIL(...) ((void)snprintf(NULL, 0, __VA_ARGS__), longjmp(refusal, 1))
#define zeros zeros_of_this_input
#define free(memory) (void)(memory)
/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "../../examples/llama/gguf.c"
#include "../../examples/llama/tokenizer.c"
#include "../../examples/llama/words.c"
/* NOLINTEND(bugprone-suspicious-include) */
#undef free

static void read_all(const char *bytes, size_t size) {
    gguf *file = gguf_read("fuzz.gguf", bytes, size);
    if (gguf_has_tensor(file, "t")) {
        const tw_tensor tensor = gguf_tensor(file, "t", (tw_tensor){SHAPE(1, 32)});
        const size_t start = (uintptr_t)tensor.data - (uintptr_t)bytes;
        if (start > size || tensor.size > size - start) abort();
    }
    size_t length = 0;
    while (length < MIN(size, 100) && bytes[size - length - 1]) length++;
    tokenizer *words = tokenizer_load(file);
    const tokens prompt = tokenize(words, memcpy(zeros(length, 1), bytes + size - length, length));
    for (int64_t i = 0; i < prompt.count; i++)
        if (prompt.ids[i] < 0 || prompt.ids[i] >= vocabulary_size(words)) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!setjmp(refusal)) read_all((const char *)data, size);
    for (block *one; (one = latest); free(one)) latest = one->earlier;
    return 0;
}
