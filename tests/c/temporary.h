/* Folders for a test's files. */
#pragma once
#include <stdio.h>
#include <unistd.h>

#include "system/files.h"

enum { FOLDER_BYTES = 256 };

static inline bool make_temporary_folder(char folder[FOLDER_BYTES]) {
    static const char *const variables[] = {"TMPDIR", "TEMP"};
    const char *root = NULL;
    for (int i = 0; i < 2 && !root; i++) root = tw_setting(variables[i]);
    tw_file_info info;
    int number = 0;
    do {
        snprintf(folder, FOLDER_BYTES, "%.200s/tilewright-test-%d-%d", root ? root : "/tmp", (int)getpid(),
                 number++);
    } while (tw_examine_file(folder, false, &info));
    tw_make_folder(folder);
    return tw_examine_file(folder, false, &info) && info.is_private;
}
