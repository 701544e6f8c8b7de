/* The bytes are a tuning file: as they are, and again with the digest that lets them past the first check. */
#include "plan/tuning_file.h"

#include "core/digest.h"
#include "planning.h"

static void parse(const uint8_t *data, size_t size, bool with_digest) {
    tw_tuned tuned = {0};
    tw_append(&tuned.file, data, size);
    if (with_digest) {
        tw_write_digest(tw_mix(0, data, size), tw_extend(&tuned.file, TW_DIGEST_DIGITS));
        tw_print(&tuned.file, "\n");
    }
    if (tw_parse_tuned("its-name", &tuned) == TW_OK)
        REQUIRE(strlen(tuned.subject) + strlen(tuned.time) + strlen(tuned.blueprint) < size);
    else
        REQUIRE(!tuned.blueprint && strstr(tw_last_error(), "its-name"));
    free(tuned.file.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    parse(data, size, false);
    parse(data, size, true);
    return 0;
}
