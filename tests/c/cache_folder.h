/* An empty cache folder for each test. */
#pragma once
#include <unistd.h>

#include "core/files.h"
#include "plain_device.h"
#include "temporary.h"

static char folder[FOLDER_BYTES];

static inline int make_folder(void **state) {
    (void)state;
    return !make_temporary_folder(folder) || setenv("TILEWRIGHT_CACHE_DIR", folder, 1) != 0;
}

static inline int remove_folder(void **state) {
    (void)state;
    setenv("TILEWRIGHT_CACHE_DIR", folder, 1);
    return tw_cache_clear(TW_CACHE_ALL) != TW_OK || rmdir(folder) != 0;
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, make_folder, remove_folder)
