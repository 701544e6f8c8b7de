#include "system/system.h"

#include <malloc.h>
#include <string.h>

#include "system/files.h"
#include "system/stacks.h"
#include "system/windows/win32.h"

/* ---- The process ---- */

const char *tw_setting(const char *name) {
    static _Thread_local char value[TW_MAX_PATH];
    wchar_t wide_name[64], wide[TW_MAX_PATH];
    if (!MultiByteToWideChar(CP_UTF8, 0, name, -1, wide_name, ARRAYSIZE(wide_name))) return NULL;
    const DWORD length = GetEnvironmentVariableW(wide_name, wide, ARRAYSIZE(wide));
    return length && length < ARRAYSIZE(wide) && to_utf8(wide, value, sizeof value) ? value : NULL;
}

bool tw_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    return (void)before, (void)in_parent, (void)in_child, true;
}

int tw_run_shell(char *const arguments[], int *exit_status) {
    return (void)arguments, (void)exit_status, ENOSYS;
}

/* ---- Libraries ---- */

static bool find_module(const void *address, DWORD flags) {
    HMODULE module;
    return GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | flags, address, &module);
}

/* The CPU's threads outlive FreeLibrary(), so the code that they run must stay. */
__attribute__((constructor)) static void stay_loaded(void) {
    find_module((const void *)stay_loaded, GET_MODULE_HANDLE_EX_FLAG_PIN);
}

bool tw_is_in_loaded_file(const void *address) {
    return find_module(address, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT);
}

bool tw_library_folder(void *library, char folder[TW_MAX_PATH]) {
    wchar_t wide[TW_MAX_PATH];
    const DWORD length = GetModuleFileNameW(library, wide, ARRAYSIZE(wide));
    if (!length || length >= ARRAYSIZE(wide) || !to_utf8(wide, folder, TW_MAX_PATH)) return false;
    tw_file_name(folder)[-1] = 0;
    return true;
}

/* The Python package is not built here. */
void tw_visit_package_folders(tw_folder_visitor *visit, void *context) { (void)visit, (void)context; }

/* ---- Threads ---- */

bool tw_allowed_cores(tw_cores *cores) { return (void)cores, false; }

/* The mask is empty for a process that spans several groups of 64 processors. */
int tw_count_cores(void) {
    DWORD_PTR own, all;
    if (GetProcessAffinityMask(GetCurrentProcess(), &own, &all) && own) return __builtin_popcountll(own);
    return (int)max(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS), 1);
}

bool tw_start_thread(void *(*work)(void *context), void *context, const tw_cores *cores) {
    pthread_t thread;
    (void)cores;
    if (pthread_create(&thread, NULL, work, context) != 0) return false;
    pthread_detach(thread);
    return true;
}

/* ---- Memory ---- */

void tw_exchange_bounds(tw_stack_bounds *other) {
    enum { DEALLOCATION_STACK = 0x1478 }; /* in the thread's block; the headers give it no name */
    NT_TIB *thread;
    __asm__("mov %%gs:0x30, %0" : "=r"(thread)); /* NtCurrentTeb(), of which GCC 12 warns */
    char **start = (char **)((char *)thread + DEALLOCATION_STACK);
    const tw_stack_bounds left = {thread->StackBase, thread->StackLimit, *start};
    thread->StackBase = other->top, thread->StackLimit = other->lowest_usable, *start = other->start;
    *other = left;
}

void *tw_allocate_aligned(size_t alignment, size_t size) { return _aligned_malloc(size, alignment); }
void tw_free_aligned(void *memory) { _aligned_free(memory); }

void tw_advise_huge_pages(void *memory, size_t size, bool is_wanted) {
    (void)memory, (void)size, (void)is_wanted;
}

/* ---- The processor ---- */

int64_t tw_system_cache_size(int level) {
    DWORD size = 0;
    GetLogicalProcessorInformation(NULL, &size);
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION *parts = malloc(size);
    const size_t count = parts && GetLogicalProcessorInformation(parts, &size) ? size / sizeof *parts : 0;
    int64_t found = 0;
    for (size_t i = 0; i < count && !found; i++)
        if (parts[i].Relationship == RelationCache && parts[i].Cache.Level == level &&
            parts[i].Cache.Type != CacheInstruction)
            found = parts[i].Cache.Size;
    free(parts);
    return found;
}

/* A Windows that knows the tiles makes room for them at their first use. */
bool tw_request_tiles(void) {
    enum { TILE_DATA = 18 };
    return GetEnabledXStateFeatures() >> TILE_DATA & 1;
}
