/* How each driver's devices are found. They last as long as the process, and finding one creates no context.
 * A failure is TW_ERR_NO_DEVICE, with the reason. These take no locks: call them through tw_run_finder(). */
#pragma once
#include "gpu/driver.h"

tw_status tw_cuda_device(int index, tw_device **device);
/* The devices of all platforms are numbered together, GPUs first. */
tw_status tw_opencl_device(int index, tw_device **device);
/* Discrete GPUs come first, then integrated ones, and CPUs last. */
tw_status tw_vulkan_device(int index, tw_device **device);
/* In the same order. */
tw_status tw_webgpu_device(int index, tw_device **device);
/* Runs kernels on the host, by the rules of NVIDIA's chips. `arch` is 80 or 90. */
tw_status tw_sim_device(int arch, tw_device **device);
/* The same for a small GPU of any maker: no matrix unit, no f64 and small blocks. */
extern tw_gpu tw_generic_sim;
/* Plans and compiles for a typical chip, but has no memory and runs nothing. */
tw_status tw_offline_device(int arch, tw_device **device);
