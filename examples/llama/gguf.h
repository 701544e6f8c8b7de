/* A GGUF file, mapped into memory: its keys and its tensors, by name. */
#pragma once
#include "common.h"

typedef struct gguf gguf;

/* Bytes with no closing zero. Print them with "%.*s" and SHOWN(). */
typedef struct text {
    const char *bytes;
    size_t size;
} text;
#define SHOWN(string) (int)MIN((string).size, 100), (string).bytes

enum { GGUF_I32 = 5, GGUF_F32 = 6, GGUF_STRING = 8 };
enum { REQUIRED = -1 }; /* as `otherwise` */

gguf *gguf_open(const char *path);
/* The same, from memory that lasts. `path` is for messages. */
gguf *gguf_read(const char *path, const char *bytes, size_t size);

/* A key that starts with a dot belongs to the file's architecture: ".block_count" is "llama.block_count". */
const char *gguf_string(gguf *file, const char *name, const char *otherwise);
double gguf_number(gguf *file, const char *name, double otherwise);
int64_t gguf_integer(gguf *file, const char *name, int64_t least, int64_t otherwise);
/* A copy of an array's elements, which are `text` if they are strings. */
void *gguf_array(gguf *file, const char *name, uint32_t type, size_t *count);

bool gguf_has_tensor(gguf *file, const char *name);
/* Describes a tensor's bytes in the file. It must have the rank and shape of `wanted`. */
tw_tensor gguf_tensor(gguf *file, const char *name, tw_tensor wanted);
/* Gives the memory of some mapped bytes back to the system. They are read again if they are needed. */
void gguf_drop(const void *bytes, size_t size);

/* Refuses a file with a tensor, or a key of its architecture, that nothing has asked for. Then drops the
 * header. */
void gguf_finish(const gguf *file);
