/* Devices of OpenCL 1.2 and later, through the ICD loader. They last as long as the process. */
#pragma once
#include "gpu/driver.h"

/* The devices of all platforms are numbered together, GPUs first. TW_ERR_NO_DEVICE, with the reason, if there
 * is no such device. Creates no context. */
tw_status tw_opencl_device(int index, tw_device **device);
