#include "system/posix/posix.h"

#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "system/stacks.h"

const char *tw_setting(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

/* ---- Libraries ---- */

bool tw_library_folder(void *library, char folder[TW_MAX_PATH]) {
    return dlinfo(library, RTLD_DI_ORIGIN, folder) == 0;
}

typedef struct visitor {
    tw_folder_visitor *visit;
    void *context;
} visitor;

/* The site-packages (or dist-packages) folder that a loaded library lies in. */
static int visit_folder_of(struct dl_phdr_info *library, size_t size, void *context) {
    static const char ending[] = "-packages/";
    const visitor *to = context;
    const char *path = library->dlpi_name, *end = strstr(path, ending);
    (void)size;
    if (end) to->visit(to->context, path, (size_t)(end - path) + strlen(ending));
    return 0;
}

/* Those of the environment whose bin folder holds this program, which may have loaded no package. */
static void visit_environment(tw_folder_visitor *visit, void *context) {
    static const char packages[] = "/../lib/python3*/site-packages/";
    char pattern[TW_MAX_PATH + sizeof packages] = "";
    char *slash = readlink("/proc/self/exe", pattern, TW_MAX_PATH) > 0 ? strrchr(pattern, '/') : NULL;
    if (!slash || slash - pattern < 4 || strncmp(slash - 4, "/bin", 4) != 0) return;
    memcpy(slash, packages, sizeof packages);
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0) return;
    for (size_t i = 0; i < found.gl_pathc; i++) visit(context, found.gl_pathv[i], strlen(found.gl_pathv[i]));
    globfree(&found);
}

void tw_visit_package_folders(tw_folder_visitor *visit, void *context) {
    dl_iterate_phdr(visit_folder_of, &(visitor){visit, context});
    visit_environment(visit, context);
}

/* ---- Threads ---- */

bool tw_start_thread(void *(*work)(void *context), void *context, const tw_cores *cores) {
    pthread_t thread;
    if (!tw_start_deaf_thread(work, context, &thread)) return false;
    pthread_setname_np(thread, "tilewright");
    if (cores) pthread_setaffinity_np(thread, sizeof *cores, (const cpu_set_t *)cores);
    pthread_detach(thread);
    return true;
}

/* ---- Memory and the processor ---- */

/* Null unless the process has AddressSanitizer. */
#define IF_PRESENT __attribute__((weak, visibility("default")))
IF_PRESENT void __sanitizer_start_switch_fiber(void **frames, const void *lowest, size_t size);
IF_PRESENT void __sanitizer_finish_switch_fiber(void *frames, const void **left_lowest, size_t *left_size);

void tw_exchange_bounds(tw_stack_bounds *other) {
    if (!__sanitizer_start_switch_fiber) return;
    void *frames;
    const void *lowest;
    size_t size;
    __sanitizer_start_switch_fiber(&frames, other->lowest_usable,
                                   (size_t)(other->top - other->lowest_usable));
    __sanitizer_finish_switch_fiber(frames, &lowest, &size);
    other->lowest_usable = (char *)lowest, other->top = (char *)lowest + size;
}

void tw_advise_huge_pages(void *memory, size_t size, bool is_wanted) {
    (void)madvise(memory, size, is_wanted ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

int64_t tw_system_cache_size(int level) {
#ifdef _SC_LEVEL1_DCACHE_SIZE
    return sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE);
#else
    return (void)level, 0;
#endif
}

#if defined(__x86_64__)
bool tw_request_tiles(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#elif defined(__aarch64__)
bool tw_has_arm_feature(tw_arm_feature feature) {
    enum { HAS_I8MM = 1 << 13, HAS_BF16 = 1 << 14 }; /* older C libraries have no names for them */
    if (feature == TW_ARM_DOTPROD) return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
    return getauxval(AT_HWCAP2) & (feature == TW_ARM_I8MM ? HAS_I8MM : HAS_BF16);
}
#endif
