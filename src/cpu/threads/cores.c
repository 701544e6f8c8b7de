#include "cpu/threads/cores.h"

#include <stdlib.h>

#include "system/system.h"

tw_status tw_default_threads(int *threads) {
    const char *setting = getenv("TILEWRIGHT_NUM_THREADS");
    if (setting && setting[0]) {
        char *end;
        const long count = strtol(setting, &end, 10);
        if (*end || count < 1)
            return tw_fail(TW_ERR_ARGUMENT,
                           "TILEWRIGHT_NUM_THREADS is \"%.32s\"; it must be a whole number from 1", setting);
        *threads = (int)tw_min(count, TW_MAX_THREADS);
        return TW_OK;
    }
    *threads = (int)tw_min(tw_count_cores(), TW_MAX_THREADS);
    return TW_OK;
}
