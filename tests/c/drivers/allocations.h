/* Makes the library's own allocations fail. The test's link wraps malloc(), calloc() and realloc().
 *
 * What a driver has made it keeps, so a count of allocations would miss most of them. Instead, memory runs
 * out at the first allocation whose callers are new, and stays so until the call returns. */
#pragma once
#include <execinfo.h>

#include "core/base.h"
#include "processes.h"
#include "scenes.h"

enum { CALLERS = 5, MOST_PLACES = 4096 };

static void *places[MOST_PLACES][CALLERS];
static int place_count;
static enum { HAS_MEMORY, WILL_RUN_OUT, HAS_RUN_OUT } heap;

static bool fails(void) {
    if (heap != WILL_RUN_OUT) return heap == HAS_RUN_OUT;
    void *here[CALLERS] = {0};
    backtrace(here, CALLERS);
    for (int i = 0; i < place_count; i++)
        if (memcmp(places[i], here, sizeof here) == 0) return false;
    assert_true(place_count < MOST_PLACES);
    memcpy(places[place_count++], here, sizeof here);
    heap = HAS_RUN_OUT;
    return true;
}

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t size);
void *__wrap_malloc(size_t size) { return fails() ? NULL : __real_malloc(size); }
void *__wrap_calloc(size_t count, size_t size) { return fails() ? NULL : __real_calloc(count, size); }
void *__wrap_realloc(void *old, size_t size) { return fails() ? NULL : __real_realloc(old, size); }

/* The device has not been found yet in this process. */
static inline void fail_each_allocation(const char *name) {
    for (const scene *each = scenes; each < scenes + TW_COUNT(scenes); each++) {
        const int before = place_count;
        for (bool has_failed = true; has_failed;) {
            tw_device *device;
            heap = WILL_RUN_OUT;
            tw_status status = tw_device_find(name, &device);
            if (status == TW_OK) status = play(each, device);
            has_failed = heap == HAS_RUN_OUT, heap = HAS_MEMORY;
            if (status != TW_OK) assert_status(status, has_failed ? TW_ERR_NO_MEMORY : TW_OK, "");
            if (status == TW_OK) assert_true(scene_result[0] == each->first);
        }
        assert_true(place_count > before);
    }
}
