#include "gpu/routines/few_rows/few_rows.h"
double tw_few_rows_seconds(const tw_search *search, const few_rows_block *block, int64_t tiles) { (void)search; (void)block; (void)tiles; return 1; }
