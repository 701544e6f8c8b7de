/* One of NVIDIA's chips for each architecture, for devices that stand in for it. */
#pragma once
#include "gpu/driver.h"

typedef struct tw_typical {
    const char *model;
    tw_chip chip;
} tw_typical;

enum { TW_TYPICAL_COUNT = 7 };
extern const tw_typical tw_typicals[TW_TYPICAL_COUNT];

/* NULL unless `arch` is among those. */
const tw_chip *tw_typical_chip(int arch);
