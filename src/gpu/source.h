/* The files of kernels/, which the build embeds, and their assembly into one source. */
#pragma once
#include "gpu/driver.h"

typedef struct tw_kernel_file {
    const char *name; /* such as "cuda/dialect.h" */
    const char *text;
} tw_kernel_file;

extern const tw_kernel_file tw_kernel_files[];
extern const int tw_kernel_file_count;
/* Of the sources in src/translate/, in hexadecimal. */
extern const char tw_translator_digest[];

/* Appends `text` with each `#include "name"` replaced, the first time, by the embedded file: that in the
 * driver's dialect folder if there is one, else that in kernels/, else an #error. An #if round an #include is
 * not understood: the first time counts even if the compiler skips it. */
tw_status tw_expand_source(const tw_gpu *gpu, const char *text, tw_text *source);

/* Prints "file:number" for a line of an expanded source, counted from 1. */
void tw_print_origin(const char *source, long line, tw_text *text);
