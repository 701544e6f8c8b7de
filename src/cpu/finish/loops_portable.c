#include "cpu/simd/portable.h"

#include "cpu/finish/convert.h"
#include "cpu/finish/operate.h"

const tw_loops tw_loops_portable = {operate, convert};
