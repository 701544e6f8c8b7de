#include "cpu/simd/avx2.h"

#include "cpu/finish/convert.h"
#include "cpu/finish/operate.h"

const tw_loops tw_loops_avx2 = {operate, convert};
