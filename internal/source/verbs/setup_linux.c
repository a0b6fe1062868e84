// Builds a queue and takes it apart.
#define _GNU_SOURCE
#include "shim.h"

#if SHIM_BUILT

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "private.h"

// The Q_Key that ibdump gives its UD QP.
enum { SNIFFER_QKEY = 0x12345 };

static struct shim_result open_device(struct shim_queue *q, const char *name)
{
	int count = 0;
	struct ibv_device **devices = shim_ibv.get_device_list(&count);
	if (!devices)
		return shim_failed("ibv_get_device_list");
	struct shim_result result = {.call = "ibv_get_device_list"};
	for (int i = 0; i < count; i++) {
		if (strcmp(shim_ibv.get_device_name(devices[i]), name) == 0) {
			q->context = shim_ibv.open_device(devices[i]);
			result = q->context ? shim_ok : shim_failed("ibv_open_device");
			break;
		}
	}
	shim_ibv.free_device_list(devices);
	return result;
}

static struct shim_result query_limits(struct shim_queue *q)
{
	struct ibv_device_attr device = {0};
	TRY(shim_check("ibv_query_device", shim_ibv.query_device(q->context, &device)));
	if (q->shape.slots > (uint32_t)device.max_qp_wr)
		q->shape.slots = device.max_qp_wr;
	if (q->shape.slots > (uint32_t)device.max_cqe)
		q->shape.slots = device.max_cqe;
	if (q->shape.discard && device.max_sge < 2)
		return shim_check("a second scatter entry", EOPNOTSUPP);

	// The exported call fills only an older, shorter form of the structure.
	struct ibv_port_attr port = {0};
	TRY(shim_check("ibv_query_port", shim_ibv.query_port(q->context, q->shape.port, (void *)&port)));
	q->shape.lmc = port.lmc;
	return shim_ok;
}

// Timestamps are of use only if the clock can also be read directly, to calibrate it.
static void query_clock(struct shim_queue *q)
{
	// The inline ibv_query_device_ex would need a symbol at link time.
	struct verbs_context *extended = verbs_get_ctx_op(q->context, query_device_ex);
	struct ibv_device_attr_ex device = {0};
	uint64_t ticks;
	if (!extended || extended->query_device_ex(q->context, NULL, &device, sizeof device))
		return;
	if (!device.hca_core_clock || !device.completion_timestamp_mask || shim_ticks(q, &ticks).call)
		return;
	q->shape.clock_khz = device.hca_core_clock;
	q->shape.clock_mask = device.completion_timestamp_mask;
}

static struct shim_result never_block(int fd)
{
	int flags = fcntl(fd, F_GETFL);
	return flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK) ? shim_failed("fcntl") : shim_ok;
}

static struct shim_result register_memory(struct shim_queue *q)
{
	// A page in front gives the first slot its headroom. The others have theirs at the end of the slot before.
	size_t page = sysconf(_SC_PAGESIZE);
	size_t size = (size_t)q->shape.slots * q->shape.slot_size;
	void *memory = mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		return shim_failed("mmap");
	q->memory = memory;
	q->memory_size = page + size;
	q->shape.first_slot = (uint8_t *)memory + page;
	// After a fork, copy-on-write would part us from the pages that the device writes to.
	madvise(memory, q->memory_size, MADV_DONTFORK);
	madvise(memory, q->memory_size, MADV_HUGEPAGE);

	errno = 0;
	q->mr = shim_ibv.reg_mr(q->pd, q->shape.first_slot, size, IBV_ACCESS_LOCAL_WRITE);
	return q->mr ? shim_ok : shim_failed("ibv_reg_mr");
}

static int scatter_entries(const struct shim_queue *q) { return q->null_mr ? 2 : 1; }

static struct shim_result create_qp(struct shim_queue *q)
{
	bool datagram = q->shape.datagram;
	struct ibv_qp_init_attr attr = {
		.qp_type = datagram ? IBV_QPT_UD : IBV_QPT_RAW_PACKET,
		.send_cq = q->cq,
		.recv_cq = q->cq,
		// Nothing is ever sent. These are the send capacities known to work: ibdump's on UD, libpcap's on raw.
		.cap = {.max_recv_wr = q->shape.slots, .max_recv_sge = scatter_entries(q), .max_send_wr = datagram, .max_send_sge = datagram},
	};
	q->qp = shim_ibv.create_qp(q->pd, &attr);
	return q->qp ? shim_ok : shim_failed("ibv_create_qp");
}

static struct shim_result create_queues(struct shim_queue *q)
{
	if (q->shape.clock_khz) {
		// Raw ticks, not WALLCLOCK: that is the device's idea of the time, and its polling can lose completions.
		struct ibv_cq_init_attr_ex attr = {
			.cqe = q->shape.slots,
			.channel = q->channel,
			.wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP,
		};
		q->timed_cq = ibv_create_cq_ex(q->context, &attr);
	}
	if (q->timed_cq) {
		q->cq = ibv_cq_ex_to_cq(q->timed_cq);
		struct shim_result result = create_qp(q);
		// EOPNOTSUPP may mean that the receive queue cannot stamp in this format.
		if (result.error != EOPNOTSUPP)
			return result;
		TRY(shim_check("ibv_destroy_cq", shim_ibv.destroy_cq(q->cq)));
		q->timed_cq = NULL;
	}
	q->shape.clock_khz = q->shape.clock_mask = 0;
	q->cq = shim_ibv.create_cq(q->context, q->shape.slots, NULL, q->channel, 0);
	return q->cq ? create_qp(q) : shim_failed("ibv_create_cq");
}

struct shim_result shim_open(const char *device, struct shim_shape *shape, struct shim_queue **queue)
{
	struct shim_queue *q = *queue = calloc(1, sizeof *q);
	if (!q)
		return shim_failed("calloc");
	q->shape = *shape;
	TRY(open_device(q, device));
	q->in_sysfs = access(q->context->device->dev_path, F_OK) == 0;
	TRY(query_limits(q));
	query_clock(q);
	if (!(q->channel = shim_ibv.create_comp_channel(q->context)))
		return shim_failed("ibv_create_comp_channel");
	TRY(never_block(q->channel->fd));
	TRY(never_block(q->context->async_fd));
	if (!(q->pd = shim_ibv.alloc_pd(q->context)))
		return shim_failed("ibv_alloc_pd");
	if (q->shape.discard && !(q->null_mr = ibv_alloc_null_mr(q->pd)))
		return shim_failed("ibv_alloc_null_mr");
	TRY(register_memory(q));
	TRY(create_queues(q));
	q->shape.qpn = q->qp->qp_num;
	q->shape.completion_fd = q->channel->fd;
	q->shape.event_fd = q->context->async_fd;
	*shape = q->shape;
	return shim_ok;
}

static struct shim_result post_every_slot(struct shim_queue *q)
{
	for (int i = 0; i < SHIM_BATCH; i++) {
		q->buffers[i][0] = (struct ibv_sge){.length = q->shape.capacity, .lkey = q->mr->lkey};
		if (q->null_mr)
			q->buffers[i][1] = (struct ibv_sge){.length = q->shape.discard, .lkey = q->null_mr->lkey};
		q->requests[i] = (struct ibv_recv_wr){.sg_list = q->buffers[i], .num_sge = scatter_entries(q)};
	}
	struct shim_completion batch[SHIM_BATCH];
	for (uint32_t slot = 0; slot < q->shape.slots;) {
		uint32_t count = 0;
		while (count < SHIM_BATCH && slot < q->shape.slots)
			batch[count++].slot = slot++;
		TRY(shim_receive(q, batch, count, 0));
	}
	return shim_ok;
}

struct shim_result shim_start(struct shim_queue *q)
{
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = q->shape.port};
	int mask = IBV_QP_STATE | IBV_QP_PORT;
	if (q->shape.datagram) {
		attr.qkey = SNIFFER_QKEY;
		mask |= IBV_QP_PKEY_INDEX | IBV_QP_QKEY;
	}
	TRY(shim_check("ibv_modify_qp", shim_ibv.modify_qp(q->qp, &attr, mask)));
	TRY(post_every_slot(q));
	attr = (struct ibv_qp_attr){.qp_state = IBV_QPS_RTR};
	return shim_check("ibv_modify_qp", shim_ibv.modify_qp(q->qp, &attr, IBV_QP_STATE));
}

struct shim_result shim_sniff(struct shim_queue *q)
{
	struct ibv_flow_attr attr = {.type = IBV_FLOW_ATTR_SNIFFER, .size = sizeof attr, .port = q->shape.port};
	errno = 0;
	q->flow = ibv_create_flow(q->qp, &attr);
	return q->flow ? shim_ok : shim_failed("ibv_create_flow");
}

struct shim_result shim_stop_sniffing(struct shim_queue *q)
{
	if (q->flow)
		TRY(shim_check("ibv_destroy_flow", ibv_destroy_flow(q->flow)));
	q->flow = NULL;
	return shim_ok;
}

// The order matters: a device that still has the flow writes to memory that is gone, and logs errors.
// A failed step does not end it, as closing the context has the kernel release whatever is left.
struct shim_result shim_close(struct shim_queue *q)
{
	struct shim_result first = shim_stop_sniffing(q);
#define RELEASE(verb, object) \
	if (object) { \
		struct shim_result result = shim_check("ibv_" #verb, shim_ibv.verb(object)); \
		if (!first.call) \
			first = result; \
	}
	RELEASE(destroy_qp, q->qp)
	RELEASE(destroy_cq, q->cq)
	RELEASE(dereg_mr, q->mr)
	RELEASE(dereg_mr, q->null_mr)
	RELEASE(dealloc_pd, q->pd)
	RELEASE(destroy_comp_channel, q->channel)
	RELEASE(close_device, q->context)
	if (q->memory)
		munmap(q->memory, q->memory_size);
	free(q);
	return first;
}

#endif
