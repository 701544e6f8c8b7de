#include "cpu/simd/neon.h"

#include "cpu/finish/convert.h"
#include "cpu/finish/operate.h"

const tw_loops tw_loops_neon = {operate, convert};
