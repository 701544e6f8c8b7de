/* Lets the library link until the driver is in. */
#include "core/device.h"
__attribute__((weak)) tw_status tw_sim_device(int number, tw_device **device) {
    *device = NULL;
    return tw_fail(TW_ERR_NO_DEVICE, "there is no sim device %d yet", number);
}
