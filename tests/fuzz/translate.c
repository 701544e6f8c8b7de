/* A byte chooses what the target has, and the rest is the source of a kernel named k. */
#include "planning.h"
#include "translate/wgsl.h"

/* After the header, each instruction's first word has its length. */
static bool is_whole_module(const tw_text *binary) {
    size_t at = 5 * sizeof(uint32_t);
    for (uint32_t word = UINT32_MAX; at < binary->size && word >> 16; at += (word >> 16) * sizeof word)
        memcpy(&word, binary->data + at, sizeof word);
    return at == binary->size;
}

/* The pointers share a few buffers. Every brace of the module must close. */
static bool links(const tw_shader *shader, tw_text *binary, int seed) {
    tw_wgsl_uses uses;
    uint8_t homes[TW_MEMORIES];
    memcpy(&uses, binary->data, sizeof uses);
    for (int i = 0; i < TW_MEMORIES; i++)
        homes[i] =
            (uint8_t)(i < TW_FIRST_POINTER ? i : TW_FIRST_POINTER + (i - TW_FIRST_POINTER) % (seed % 4 + 1));
    tw_link_wgsl(shader, &uses, homes, binary);
    int open = 0;
    for (const char *at = binary->data + sizeof uses; *at; at++) open += (*at == '{') - (*at == '}');
    return open == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    bytes from = {data, size};
    const int has = choose(&from, 64);
    const bool is_wgsl = has & 32;
    const tw_target target = {.f16 = {has & 1, true, true, true},
                              .f32 = {true},
                              .f64 = {has & 2},
                              .plane_size = has & 4 ? 8 : 0,
                              .has_shared_views = has & 8,
                              .has_matrices = has & 4 && has & 16};
    char *source = rest_as_text(from);
    tw_shader shader;
    tw_text binary = {0}, log = {0};
    const tw_status status =
        tw_translate(source, "k", is_wgsl ? &tw_wgsl_target : &target, &shader, &binary, &log);
    if (status == TW_OK) binary.size -= (size_t)shader.table_bytes;
    REQUIRE(status == TW_OK ? (is_wgsl ? links(&shader, &binary, has) : is_whole_module(&binary))
                            : status == TW_ERR_COMPILE && strstr(log.data, ": error: "));
    free(source), free(binary.data), free(log.data);
    return 0;
}
