/* The CPU as a driver of users' kernels: the host's C compiler builds them, and the pool runs their blocks.
 */
#pragma once
#include "gpu/driver.h"

/* It has no device's functions: its memory is that of tw_cpu(). */
extern tw_gpu tw_cpu_for_kernels;
