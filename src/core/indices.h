/* Checks on the values of integers in the host's memory. */
#pragma once
#include "core/value.h"

/* Refuses the first index that is neither -1 nor one of `rows`. The message calls those "<owner> 8 <noun>".
 */
tw_status tw_check_indices(const tw_value *indices, int64_t rows, const char *owner, const char *noun);
