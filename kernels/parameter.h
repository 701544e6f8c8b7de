/* A kernel's first parameter is a struct, which its body starts by taking. The host defines SPILLS if that is
 * too large to pass by value: OpenCL promises only 1024 bytes for all the arguments. */
#pragma once
#include "dialect.h"

#ifdef SPILLS
#define FIRST_PARAMETER(type, name) GLOBAL const type *name##_spilled
#define TAKE_FIRST(type, name) const type name = *name##_spilled;
#else
#define FIRST_PARAMETER(type, name) UNIFORM type name
#define TAKE_FIRST(type, name)
#endif
