/* The device name "best". The devices that are present stand in for real GPUs and for imitations in turn. */
#include "gpu/driver.h"
#include "tensors.h"

static tw_device *best(void) {
    tw_device *device;
    assert_ok(tw_device_find("best", &device));
    return device;
}

static void the_first_real_gpu_of_the_best_driver_is_chosen(void **state) {
    (void)state;
    static const char *const worst_first[] = {"webgpu", "opencl", "vulkan", "cuda"};
    if (!tw_device_at(1)) skip(); /* no driver is installed */
    for (int i = 1; tw_device_at(i); i++) ((tw_gpu *)tw_device_at(i))->chip.is_cpu = true;
    assert_ptr_equal(best(), tw_cpu());

    for (size_t i = 0; i < TW_COUNT(worst_first); i++) {
        tw_device *device;
        const tw_device *earlier = best();
        if (tw_device_find(worst_first[i], &device) != TW_OK) continue;
        tw_gpu *gpu = (tw_gpu *)device;
        gpu->chip.is_cpu = false;
        gpu->is_accelerator = true;
        assert_ptr_equal(best(), earlier);
        gpu->is_accelerator = false;
        assert_ptr_equal(best(), device);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_first_real_gpu_of_the_best_driver_is_chosen)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
