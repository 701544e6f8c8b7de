/* NVIDIA's GPUs, through the driver's API and NVRTC. Devices last as long as the process. */
#pragma once
#include "gpu/driver.h"

/* TW_ERR_NO_DEVICE, with the reason, if there is no driver or no such GPU. Creates no context. */
tw_status tw_cuda_device(int index, tw_device **device);

/* A typical chip of the architecture, which plans and compiles but has no memory and runs nothing. */
tw_status tw_offline_device(int arch, tw_device **device);

/* That chip's properties; NULL unless `arch` is 75, 80, 86, 89, 90, 100 or 120. */
const tw_chip *tw_typical_chip(int arch);
