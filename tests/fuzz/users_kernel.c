/* A byte chooses what the device has, and the rest is a user's kernel for the front end. */
#include "gpu/language.h"
#include "planning.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const tw_driver driver = {.dialect = "opencl"};
    bytes from = {data, size};
    const int has = choose(&from, 4);
    const tw_gpu gpu = {
        .device = {.name = "fuzzed"},
        .driver = &driver,
        .chip = {.plane_size = 32, .shared_per_block = 1 << 15, .has_f64 = has & 1, .has_shuffles = has & 2}};
    char *code = rest_as_text(from);
    tw_text text = {0}, source = {0};
    tw_begin_users_code(&text, &(tw_launch_shape){.threads = 64}, 4);
    tw_print(&text, "%s", code);
    tw_end_users_code(&text);
    const tw_status status = tw_expand_users_source(&gpu, "k", &(tw_module){.text = text.data}, &source);
    REQUIRE(status == TW_OK || (status == TW_ERR_COMPILE && strstr(tw_last_error(), ": error: ")));
    free(code), free(text.data), free(source.data);
    return 0;
}
