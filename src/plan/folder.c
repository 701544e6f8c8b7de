/* Listing and clearing the cache folder. */
#include <errno.h>
#include <stdlib.h>

#include "plan/plan.h"
#include "plan/tuning_file.h"

typedef struct listing {
    int64_t kernels, kernel_bytes, results, unusable;
    tw_text entries;
} listing;

static tw_status count_kernel(void *context, const char *path, const tw_file_info *info) {
    (void)path;
    listing *list = context;
    list->kernels++;
    list->kernel_bytes += info->size;
    return TW_OK;
}

static tw_status list_result(void *context, const char *path, const tw_file_info *info) {
    (void)info;
    listing *list = context;
    tw_tuned tuned = {0};
    const tw_status status = tw_read_tuned(path, &tuned);
    if (tuned.blueprint) {
        list->results++;
        tw_print(&list->entries, "\n%s\n%s\n%s\n", tuned.subject, tuned.time, tuned.blueprint);
    } else if (status == TW_ERR_FILE) {
        list->unusable++;
        tw_print(&list->entries, "\n%s\n", tw_last_error());
    }
    free(tuned.file.data);
    return status == TW_ERR_FILE ? TW_OK : status;
}

static tw_status describe(listing *list, tw_text *text) {
    char folder[TW_MAX_PATH];
    TW_TRY(tw_cache_path("", folder));
    TW_TRY(tw_visit_cache(TW_KERNEL_SUFFIX, count_kernel, list));
    TW_TRY(tw_visit_cache(TW_TUNING_SUFFIX, list_result, list));
    TW_TRY(tw_text_status(&list->entries));
    tw_print(text, "folder: %s\nkernels: %" PRId64 " (%" PRId64 " KiB)\ntuning results: %" PRId64, folder,
             list->kernels, tw_ceil_div(list->kernel_bytes, 1024), list->results);
    if (list->unusable) tw_print(text, " (and %" PRId64 " that cannot be used)", list->unusable);
    tw_print(text, "\n%s", list->entries.data ? list->entries.data : "");
    return tw_text_status(text);
}

tw_status tw_cache_describe(char **text) {
    TW_TRY(tw_require("text", text));
    listing list = {0};
    tw_text description = {0};
    const tw_status status = describe(&list, &description);
    free(list.entries.data);
    return tw_text_hand_over(status, &description, text);
}

static tw_status remove_file(void *context, const char *path, const tw_file_info *info) {
    (void)context, (void)info;
    return tw_remove_file(path) || errno == ENOENT ? TW_OK : tw_fail_on_file("remove", path);
}

tw_status tw_cache_clear(tw_cache_contents contents) {
    if (contents < TW_CACHE_KERNELS || contents > TW_CACHE_ALL)
        return tw_fail(TW_ERR_ARGUMENT, "contents is %d; it must be a tw_cache_contents", (int)contents);
    tw_status status =
        contents == TW_CACHE_ALL ? tw_visit_cache(TW_PARTIAL_SUFFIX, remove_file, NULL) : TW_OK;
    if (status == TW_OK && contents & TW_CACHE_KERNELS)
        status = tw_visit_cache(TW_KERNEL_SUFFIX, remove_file, NULL);
    if (status == TW_OK && contents & TW_CACHE_TUNING)
        status = tw_visit_cache(TW_TUNING_SUFFIX, remove_file, NULL);
    tw_forget_plans();
    return status;
}
