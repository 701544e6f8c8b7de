/* Lets the library link until the CPU device is in. */
#include "core/device.h"
__attribute__((weak)) tw_device *tw_cpu(void) {
    static const tw_device_ops ops;
    static tw_device none = {.ops = &ops, .name = "cpu"};
    return &none;
}
