// What Go sees of the shim. Nothing here needs <infiniband/verbs.h>.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The build tag verbs_h insists on the header. Go's build cache does not notice
// a system header appearing, but it does notice the tag.
#if defined(SHIM_NEEDS_VERBS_H) || __has_include(<infiniband/verbs.h>)
#define SHIM_BUILT 1
#else
#define SHIM_BUILT 0
#endif

enum { SHIM_BATCH = 256 };

enum shim_event {
	SHIM_PORT_DOWN = 1,
	SHIM_PORT_UP = 2,
	SHIM_ADDRESS_CHANGED = 4,
	SHIM_QUEUE_FAILED = 8,
	SHIM_DEVICE_FAILED = 16,
	SHIM_COMPLETED = 32,
};

// call is NULL on success. error is 0 only if the device is not listed.
struct shim_result {
	const char *call;
	int error;
	uint32_t count;
};

struct shim_completion {
	uint64_t ticks;
	uint32_t length, slot, status, unused;
};

// The caller fills in the first group, and shim_open the second.
struct shim_shape {
	uint8_t port;
	bool datagram;
	uint32_t slot_size, capacity;
	uint32_t discard; // how many bytes beyond capacity go to a null MR
	uint32_t slots; // lowered to what the device allows

	uint8_t *first_slot;
	uint32_t qpn;
	uint8_t lmc;
	uint64_t clock_khz, clock_mask;
	int completion_fd, event_fd;
};

struct shim_queue;

// Returns NULL, or the reason for failing.
const char *shim_load(void);

// Leaves the QP in RESET. *queue needs shim_close even after a failure, unless it is NULL.
struct shim_result shim_open(const char *device, struct shim_shape *shape, struct shim_queue **queue);
struct shim_result shim_start(struct shim_queue *q);
struct shim_result shim_sniff(struct shim_queue *q);
struct shim_result shim_stop_sniffing(struct shim_queue *q);
struct shim_result shim_close(struct shim_queue *q);

// Reposts the first `used` entries of batch, then refills it with up to `most`.
struct shim_result shim_receive(struct shim_queue *q, struct shim_completion *batch, uint32_t used, uint32_t most);
struct shim_result shim_ticks(struct shim_queue *q, uint64_t *ticks);
struct shim_result shim_arm(struct shim_queue *q);
// Returns a set of enum shim_event, without waiting.
uint32_t shim_events(struct shim_queue *q);
