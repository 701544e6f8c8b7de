/* Lets the library link until the CPU device is in. */
#include "core/device.h"
__attribute__((weak)) tw_device *tw_cpu(void) {
    static tw_device none = {.name = "cpu"};
    return &none;
}
