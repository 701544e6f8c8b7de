/* The source of a user's kernel. Its text, which is the key of its module, has a part in the language, and
 * after that a wrapper in the dialect. The part is checked and printed again (translate/check.h) only when
 * the module is built. */
#pragma once
#include "gpu/driver.h"
#include "translate/check.h"

/* These bracket the part in the language, whose last function is the one that the wrapper calls. No tensor's
 * rank may pass `rank_limit`. */
void tw_begin_users_code(tw_text *text, const tw_launch_shape *shape, int rank_limit);
void tw_end_users_code(tw_text *text);

bool tw_has_users_code(const char *text);
/* As tw_expand_source(), for the module's text. Sets its `shared_bytes`, which include the language's own. */
tw_status tw_expand_users_source(const tw_gpu *gpu, const char *entry, tw_module *module, tw_text *source);
