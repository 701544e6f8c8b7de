/* Wraps a user's function in a kernel. kernels/user.h is the other side. */
#pragma once
#include "user/call.h"

/* It reads only the types, ranks and formats of the call's values, and may set the shape's `spills`. */
tw_status tw_compile_variant(const tw_kernel_call *call, tw_variant *variant, const tw_module **module);
