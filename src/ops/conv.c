#include "ops/draft.h"
#pragma GCC diagnostic ignored "-Wunused-parameter"
tw_status tw_conv_shape(const tw_convolution *conv, const tw_array *a, const tw_array *b, tw_array *out) {
    return tw_fail(TW_ERR_UNSUPPORTED, "no convolutions yet");
}
tw_status tw_conv_lower(tw_draft *draft) { return TW_ERR_UNSUPPORTED; }
