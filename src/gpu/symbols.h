/* Vendors' libraries are opened at run time, so one build runs with or without them. Each is described by a
 * list of X(result, name, parameters), which makes both a struct of pointers and the names that fill it. */
#pragma once
#include <dlfcn.h>
#include <string.h>

#include "system/system.h"

#define TW_SYMBOL_POINTER(result, name, parameters)                                                          \
    result(*name) parameters; // NOLINT(bugprone-macro-parentheses)
#define TW_SYMBOL_NAME(result, name, parameters) #name "\0"

/* Fills the struct `pointers`. Returns the first name that the library lacks, or NULL. */
static inline const char *tw_find_symbols(void *library, const char *names, void *pointers) {
    for (char *to = pointers; *names; names += strlen(names) + 1, to += sizeof(void *)) {
        void *symbol = dlsym(library, names);
        if (!symbol) return names;
        memcpy(to, (const void *)&symbol, sizeof symbol);
    }
    return NULL;
}
