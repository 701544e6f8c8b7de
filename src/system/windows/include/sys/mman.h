/* Fresh memory, or a whole file to read. munmap() takes a whole mapping. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define mmap tw_mmap
#define munmap tw_munmap
#define mprotect tw_mprotect
#define madvise tw_madvise

enum { PROT_NONE, PROT_READ, PROT_WRITE };
enum { MAP_PRIVATE = 1, MAP_SHARED = 2, MAP_ANONYMOUS = 4, MAP_NORESERVE = 8 };
enum { MADV_DONTNEED };
#define MAP_FAILED ((void *)-1)

void *mmap(void *hint, size_t size, int rights, int flags, int file, int64_t offset);
int munmap(void *memory, size_t size);
int mprotect(void *memory, size_t size, int rights);
int madvise(void *memory, size_t size, int advice);
