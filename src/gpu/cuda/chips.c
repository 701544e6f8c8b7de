#include "gpu/cuda/chips.h"

const tw_typical tw_typicals[TW_TYPICAL_COUNT] = {
    {"T4", 75, 40, 64, 4, 1590, 320},           {"A100", 80, 108, 163, 40, 1410, 2039},
    {"RTX 3090", 86, 82, 99, 6, 1695, 936},     {"RTX 4090", 89, 128, 99, 72, 2520, 1008},
    {"H100", 90, 132, 227, 50, 1980, 3352},     {"B200", 100, 148, 227, 126, 1965, 7672},
    {"RTX 5090", 120, 170, 99, 96, 2407, 1792},
};

/* sm_80, sm_90 and sm_100 are made for data centres. The others have slower tensor cores and little f64. */
static void list_units(int arch, tw_unit *units) {
    const int f16 = arch == 90 || arch == 100 ? 2048 : arch == 80 ? 1024 : 512;
    const int f64 = arch == 90 || arch == 100 ? 64 : arch == 80 ? 32 : 2;
    *units++ = (tw_unit){TW_FMA, TW_F32, arch > 80 ? 128 : 64};
    *units++ = (tw_unit){TW_FMA, TW_F64, f64};
    *units++ = (tw_unit){TW_FMA, TW_I32, 64};
    *units++ = (tw_unit){TW_FMA, TW_I64, 16};
    *units++ = (tw_unit){TW_MMA, TW_F16, f16};
    if (arch < 80) return;
    *units++ = (tw_unit){TW_MMA, TW_BF16, f16};
    *units++ = (tw_unit){TW_MMA, TW_TF32, f16 / 2};
    *units++ = (tw_unit){TW_MMA, TW_I8, f16 * 2};
    *units++ = (tw_unit){TW_MMA, TW_U8, f16 * 2};
    *units++ = (tw_unit){TW_MMA, TW_F64, arch == 80 || arch == 90 ? f64 * 2 : f64};
    if (arch == 90) *units = (tw_unit){TW_WGMMA, TW_F16, f16}; /* which stands for all of wgmma's types */
}

tw_chip tw_nvidia_chip(int arch) {
    tw_chip chip = {.costs = &tw_h100_costs,
                    .plane_size = 32,
                    .max_threads = 1024,
                    .max_cluster = arch >= 90 ? 8 : 1,
                    .registers_per_thread = 255,
                    .registers_per_processor = 64 << 10,
                    .argument_bytes = TW_CUDA_ARGUMENT_BYTES,
                    .has_f64 = true,
                    .has_shuffles = true,
                    .has_async_copies = arch >= 80,
                    .has_tensor_maps = arch >= 90,
                    .has_overlapped_launches = arch >= 90};
    list_units(arch, chip.units);
    return chip;
}

const tw_typical *tw_find_typical(int arch) {
    for (int i = 0; i < TW_TYPICAL_COUNT; i++)
        if (tw_typicals[i].arch == arch) return &tw_typicals[i];
    return NULL;
}

tw_chip tw_typical_chip(int arch) {
    const tw_typical *typical = tw_find_typical(arch);
    tw_chip chip = tw_nvidia_chip(arch);
    chip.processors = typical->processors;
    chip.shared_per_block = typical->shared_kib << 10;
    /* From sm_80 on, a processor keeps 1 KiB of its shared memory for every block. */
    chip.shared_per_processor = (typical->shared_kib + (arch >= 80)) << 10;
    chip.l2_bytes = (int64_t)typical->l2_mib << 20;
    chip.clock_hz = 1e6 * typical->mhz;
    chip.bytes_per_second = 1e9 * typical->gb_per_second;
    return chip;
}
