#include "system/posix/posix.h"

#include <stdlib.h>
#include <sys/sysctl.h>
#include <unistd.h>

#include "system/stacks.h"

const char *tw_setting(const char *name) {
    const char *value = issetugid() ? NULL : getenv(name);
    return value && *value ? value : NULL;
}

/* macOS has neither NVRTC nor our Python package. */
bool tw_library_folder(void *library, char folder[TW_MAX_PATH]) { return (void)library, (void)folder, false; }
void tw_visit_package_folders(tw_folder_visitor *visit, void *context) { (void)visit, (void)context; }

/* 0 if there is none. Some have four bytes, which are the low ones. */
static int64_t number_named(const char *name) {
    int64_t value = 0;
    return sysctlbyname(name, &value, &(size_t){sizeof value}, NULL, 0) == 0 ? value : 0;
}

/* ---- Threads ---- */

bool tw_allowed_cores(tw_cores *cores) { return (void)cores, false; }

/* Only the fastest kind of core counts, since the others would hold the last tasks of a call back. */
int tw_count_cores(void) {
    const int64_t fastest = number_named("hw.perflevel0.logicalcpu");
    const int64_t count = fastest > 0 ? fastest : sysconf(_SC_NPROCESSORS_ONLN);
    return count > 0 ? (int)count : 1;
}

bool tw_start_thread(void *(*work)(void *context), void *context, const tw_cores *cores) {
    pthread_t thread;
    (void)cores;
    if (!tw_start_deaf_thread(work, context, &thread)) return false;
    pthread_detach(thread);
    return true;
}

/* ---- Memory and the processor ---- */

void tw_exchange_bounds(tw_stack_bounds *other) { (void)other; }

void tw_advise_huge_pages(void *memory, size_t size, bool is_wanted) {
    (void)memory, (void)size, (void)is_wanted;
}

/* A cluster of cores shares the second level. */
int64_t tw_system_cache_size(int level) {
    if (level == 1) return number_named("hw.perflevel0.l1dcachesize");
    const int64_t sharers = number_named("hw.perflevel0.cpusperl2");
    return sharers > 0 ? number_named("hw.perflevel0.l2cachesize") / sharers : 0;
}

bool tw_request_tiles(void) { return false; }

bool tw_has_arm_feature(tw_arm_feature feature) {
    static const char *const names[] = {[TW_ARM_DOTPROD] = "hw.optional.arm.FEAT_DotProd",
                                        [TW_ARM_I8MM] = "hw.optional.arm.FEAT_I8MM",
                                        [TW_ARM_BF16] = "hw.optional.arm.FEAT_BF16"};
    return number_named(names[feature]) != 0;
}
