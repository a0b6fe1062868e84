// Lets the package link without the header. Load fails first, so none of this is reached.
#include "shim.h"

#if !SHIM_BUILT

#include <errno.h>

static const struct shim_result absent = {.call = "verbs", .error = ENOSYS};

const char *shim_load(void) { return "not built"; }
struct shim_result shim_open(const char *device, struct shim_shape *shape, struct shim_queue **queue) { return absent; }
struct shim_result shim_start(struct shim_queue *q) { return absent; }
struct shim_result shim_sniff(struct shim_queue *q) { return absent; }
struct shim_result shim_stop_sniffing(struct shim_queue *q) { return absent; }
struct shim_result shim_close(struct shim_queue *q) { return absent; }
struct shim_result shim_receive(struct shim_queue *q, struct shim_completion *batch, uint32_t used, uint32_t most) { return absent; }
struct shim_result shim_ticks(struct shim_queue *q, uint64_t *ticks) { return absent; }
struct shim_result shim_arm(struct shim_queue *q) { return absent; }
uint32_t shim_events(struct shim_queue *q) { return SHIM_DEVICE_FAILED; }

#endif
