#include "core/search.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool tw_advance(tw_odometer *odometer) {
    int wheel = odometer->depth;
    odometer->depth = odometer->passed = 0;
    while (wheel-- > 0) {
        odometer->turned = wheel + 1;
        if (++odometer->taken[wheel] < odometer->options[wheel]) return true;
        odometer->taken[wheel] = 0;
    }
    return false;
}

bool tw_refuse(tw_odometer *odometer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(odometer->refusal, sizeof odometer->refusal, format, arguments);
    va_end(arguments);
    odometer->furthest = odometer->passed + 1;
    return false;
}

void tw_offer(tw_shortlist *shortlist, const void *candidate) {
    char *best = shortlist->best;
    const size_t size = shortlist->size;
    int place = shortlist->count;
    while (place > 0 && *(const double *)(best + (place - 1) * size) > *(const double *)candidate) place--;
    if (place == shortlist->most) return;
    if (shortlist->count < shortlist->most) shortlist->count++;
    memmove(best + (place + 1) * size, best + place * size, (shortlist->count - 1 - place) * size);
    memcpy(best + place * size, candidate, size);
}

tw_status tw_search_status(const tw_odometer *odometer, const tw_shortlist *shortlist, const char *keys) {
    if (shortlist->count > 0) return TW_OK;
    if (*keys) return tw_fail(TW_ERR_BLUEPRINT, "the blueprint cannot serve: %s", odometer->refusal);
    return tw_fail(TW_ERR_UNSUPPORTED, "no routine serves this product: %s", odometer->refusal);
}
