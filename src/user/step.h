/* A user's kernel as a plan's step. Its blueprints are the call's candidates, which it names by number. */
#pragma once
#include "user/call.h"

/* As tw_operation.prepare. */
tw_status tw_prepare_kernel(const tw_call *call, const char *blueprint, tw_step **made);
