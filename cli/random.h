/* Values for arrays that were given by their shapes alone. */
#pragma once
#include "array.h"

/* Gives a complete array its `host`, with values of about the size that a model's have. */
bool fill_randomly(array *x, const char *name);
