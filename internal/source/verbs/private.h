// What the shim's files share.
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>

// The exported calls, with their symbol versions. All others are inline, and go
// through pointers in the context.
#define LIBRARY_CALLS(X) \
	X(get_device_list, "1.1") \
	X(free_device_list, "1.1") \
	X(get_device_name, "1.1") \
	X(open_device, "1.1") \
	X(close_device, "1.1") \
	X(query_device, "1.1") \
	X(query_port, "1.1") \
	X(alloc_pd, "1.1") \
	X(dealloc_pd, "1.1") \
	X(reg_mr, "1.1") \
	X(dereg_mr, "1.1") \
	X(create_comp_channel, "1.0") \
	X(destroy_comp_channel, "1.0") \
	X(create_cq, "1.1") \
	X(destroy_cq, "1.1") \
	X(get_cq_event, "1.1") \
	X(ack_cq_events, "1.1") \
	X(create_qp, "1.1") \
	X(modify_qp, "1.1") \
	X(destroy_qp, "1.1") \
	X(get_async_event, "1.1") \
	X(ack_async_event, "1.1")

struct shim_library {
#define DECLARE(name, version) __typeof__(ibv_##name) *name;
	LIBRARY_CALLS(DECLARE)
#undef DECLARE
};

extern struct shim_library shim_ibv;

struct shim_queue {
	struct shim_shape shape;
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	struct ibv_pd *pd;
	void *memory;
	size_t memory_size;
	struct ibv_mr *mr, *null_mr;
	struct ibv_cq *cq;
	struct ibv_cq_ex *timed_cq; // the same CQ, if it has timestamps
	struct ibv_qp *qp;
	struct ibv_flow *flow;
	bool in_sysfs; // whether the device could be seen there when it was opened
	struct ibv_recv_wr requests[SHIM_BATCH];
	struct ibv_sge buffers[SHIM_BATCH][2];
	struct ibv_wc polled[SHIM_BATCH];
};

static const struct shim_result shim_ok;

// For calls that return NULL and set errno.
static inline struct shim_result shim_failed(const char *call)
{
	return (struct shim_result){.call = call, .error = errno ? errno : EIO};
}

// For calls that return a number: providers give an errno, its negative, or -1 with errno set.
static inline struct shim_result shim_check(const char *call, int code)
{
	if (code == 0)
		return shim_ok;
	if (code == -1)
		return shim_failed(call);
	return (struct shim_result){.call = call, .error = code < 0 ? -code : code};
}

#define TRY(step) \
	do { \
		errno = 0; \
		struct shim_result result_ = (step); \
		if (result_.call) \
			return result_; \
	} while (0)
