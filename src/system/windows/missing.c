/* What include/ declares. It stands alone, since each of our programs links it too. */
#include <dlfcn.h>
#include <fenv.h>
#include <io.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <xmmintrin.h>

#include "win32.h"

/* ---- Strings ---- */

char *stpcpy(char *to, const char *from) { return strcpy(to, from) + strlen(from); }
char *stpncpy(char *to, const char *from, size_t size) {
    return strncpy(to, from, size) + strnlen(from, size);
}

char *strndup(const char *text, size_t most) {
    const size_t length = strnlen(text, most);
    char *copy = calloc(length + 1, 1);
    return copy ? memcpy(copy, text, length) : NULL;
}

char *strcasestr(const char *text, const char *part) {
    for (; _strnicmp(text, part, strlen(part)) != 0; text++)
        if (!*text) return NULL;
    return (char *)text;
}

/* ---- Floating point ---- */

enum { SSE_FLAGS = 0x3f, SSE_DEFAULT = 0x1f80 };

int fegetmode(femode_t *modes) {
    __asm__ volatile("fnstcw %0" : "=m"(modes->x87));
    return modes->sse = _mm_getcsr() & ~SSE_FLAGS, 0;
}

int fesetmode(const femode_t *modes) {
    __asm__ volatile("fldcw %0" : : "m"(modes->x87));
    return _mm_setcsr(modes->sse | (_mm_getcsr() & SSE_FLAGS)), 0;
}

/* To store the x87's environment masks its exceptions, so it is loaded again. */
int fegetenv(fenv_t *all) {
    __asm__ volatile("fnstenv %0\n fldenv %0" : "=m"(*all));
    return all->__mxcsr = _mm_getcsr(), 0;
}

int fesetenv(const fenv_t *all) {
    if (all == FE_DFL_ENV)
        __asm__ volatile("fninit");
    else
        __asm__ volatile("fldenv %0" : : "m"(*all));
    return _mm_setcsr(all == FE_DFL_ENV ? SSE_DEFAULT : all->__mxcsr), 0;
}

/* ---- The process ---- */

int setenv(const char *name, const char *value, int overwrites) {
    if (!overwrites && getenv(name)) return 0;
    wchar_t *wide_name = to_wide(name), *wide_value = to_wide(value);
    const bool is_set = wide_name && wide_value && _wputenv_s(wide_name, wide_value) == 0;
    free(wide_name), free(wide_value);
    return is_set ? 0 : -1;
}

long sysconf(int name) {
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    return (long)(name == _SC_PAGESIZE ? system.dwPageSize : system.dwNumberOfProcessors);
}

/* GetVersionEx() would give the version that the program was made for. */
int uname(struct utsname *host) {
    void *kernel = GetModuleHandleW(L"ntdll.dll");
    LONG (*get_version)(OSVERSIONINFOW *) = dlsym(kernel, "RtlGetVersion");
    OSVERSIONINFOW version = {sizeof version};
    if (get_version) get_version(&version);
    *host = (struct utsname){.sysname = "Windows", .machine = "x86_64"};
    snprintf(host->release, sizeof host->release, "%lu.%lu.%lu%s", version.dwMajorVersion,
             version.dwMinorVersion, version.dwBuildNumber,
             dlsym(kernel, "wine_get_version") ? " (Wine)" : "");
    return 0;
}

/* ---- Libraries ---- */

static _Thread_local char failure[256];

void *dlopen(const char *path, int flags) {
    const bool is_bare = !strpbrk(path, "/\\");
    wchar_t *wide = is_bare ? to_wide(path) : to_wide_path(path);
    const DWORD places = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | (is_bare ? 0 : LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR);
    void *library = wide ? LoadLibraryExW(wide, NULL, places) : NULL;
    if (!library)
        snprintf(failure, sizeof failure, "%.200s cannot be loaded: error %lu", path, GetLastError());
    (void)flags, free(wide);
    return library;
}

void *dlsym(void *library, const char *name) { return (void *)GetProcAddress(library, name); }
char *dlerror(void) { return failure; }

/* ---- Mappings ---- */

static DWORD protection_of(int rights) {
    return rights & PROT_WRITE ? PAGE_READWRITE : rights & PROT_READ ? PAGE_READONLY : PAGE_NOACCESS;
}

static void *map_file(int file, size_t size, int64_t offset) {
    HANDLE mapping = CreateFileMappingW((HANDLE)_get_osfhandle(file), NULL, PAGE_READONLY, 0, 0, NULL);
    if (!mapping) return NULL;
    void *memory = MapViewOfFile(mapping, FILE_MAP_READ, (DWORD)(offset >> 32), (DWORD)offset, size);
    CloseHandle(mapping);
    return memory;
}

void *mmap(void *hint, size_t size, int rights, int flags, int file, int64_t offset) {
    (void)hint;
    if (!(flags & MAP_ANONYMOUS) && rights != PROT_READ) return errno = ENOTSUP, MAP_FAILED;
    void *memory = flags & MAP_ANONYMOUS
                       ? VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, protection_of(rights))
                       : map_file(file, size, offset);
    return memory || fail_as_system() ? memory : MAP_FAILED;
}

int munmap(void *memory, size_t size) {
    return (void)size, VirtualFree(memory, 0, MEM_RELEASE) || UnmapViewOfFile(memory) ? 0 : -1;
}

int mprotect(void *memory, size_t size, int rights) {
    return !size || VirtualProtect(memory, size, protection_of(rights), &(DWORD){0}) ? 0 : -1;
}

/* To unlock pages that are not locked takes them out of the working set. */
int madvise(void *memory, size_t size, int advice) { return (void)advice, VirtualUnlock(memory, size), 0; }

/* ---- Threads ---- */

int pthread_once(pthread_once_t *state, void (*work)(void)) {
    enum { UNDONE = PTHREAD_ONCE_INIT, RUNNING, DONE };
    while (__atomic_load_n(state, __ATOMIC_ACQUIRE) != DONE) {
        if (__sync_bool_compare_and_swap(state, UNDONE, RUNNING)) {
            work();
            __atomic_store_n(state, DONE, __ATOMIC_RELEASE);
        } else {
            Sleep(1);
        }
    }
    return 0;
}
