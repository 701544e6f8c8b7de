/* The simulator: a driver that runs kernels on the host, by the rules of NVIDIA's chips. */
#pragma once
#include "core/device.h"

/* `arch` is 80 or 90. */
tw_status tw_sim_device(int arch, tw_device **device);
