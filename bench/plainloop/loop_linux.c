#include "loop.h"

#if __has_include(<infiniband/verbs.h>)

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <time.h>

#define CALL(name) ((__typeof__(&name))dlsym(library, #name))

static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_mr *mr;
static uint32_t slot_size;

int loop_repost(uint32_t slot)
{
	struct ibv_sge sge = {(uintptr_t)mr->addr + (size_t)slot * slot_size, slot_size, mr->lkey};
	struct ibv_recv_wr wr = {.wr_id = slot, .sg_list = &sge, .num_sge = 1}, *bad;
	return ibv_post_recv(qp, &wr, &bad);
}

void *loop_open(uint32_t slots, uint32_t size)
{
	size_t length = (size_t)slots * (slot_size = size);
	void *library = dlopen("libibverbs.so.1", RTLD_NOW);
	void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_device **devices;
	struct ibv_context *context;
	struct ibv_pd *pd;
	if (!library || memory == MAP_FAILED || !(devices = CALL(ibv_get_device_list)(NULL)) || !devices[0] ||
	    !(context = CALL(ibv_open_device)(devices[0])) || !(pd = CALL(ibv_alloc_pd)(context)) ||
	    !(mr = CALL(ibv_reg_mr)(pd, memory, length, IBV_ACCESS_LOCAL_WRITE)) ||
	    !(cq = CALL(ibv_create_cq)(context, slots, NULL, NULL, 0)))
		return NULL;
	madvise(memory, length, MADV_HUGEPAGE); // as rocecap does
	struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RAW_PACKET, .cap = {.max_recv_wr = slots, .max_recv_sge = 1}};
	if (!(qp = CALL(ibv_create_qp)(pd, &init)) ||
	    CALL(ibv_modify_qp)(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .port_num = 1}, IBV_QP_STATE | IBV_QP_PORT) ||
	    CALL(ibv_modify_qp)(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, IBV_QP_STATE))
		return NULL;
	for (uint32_t slot = 0; slot < slots; slot++)
		if (loop_repost(slot))
			return NULL;
	struct ibv_flow_attr flow = {.type = IBV_FLOW_ATTR_SNIFFER, .size = sizeof flow, .port = 1};
	return ibv_create_flow(qp, &flow) ? memory : NULL;
}

struct loop_frame loop_poll(void)
{
	struct ibv_wc wc;
	if (ibv_poll_cq(cq, 1, &wc) != 1 || wc.status != IBV_WC_SUCCESS)
		return (struct loop_frame){0};
	return (struct loop_frame){wc.wr_id, wc.byte_len};
}

int loop_run(int frames)
{
	for (int i = 0; i < frames; i++) {
		struct loop_frame frame = loop_poll();
		struct timespec now;
		if (!frame.length || clock_gettime(CLOCK_REALTIME, &now) || loop_repost(frame.slot))
			return -1;
	}
	return 0;
}

#else

void *loop_open(uint32_t slots, uint32_t size) { return 0; }
struct loop_frame loop_poll(void) { return (struct loop_frame){0}; }
int loop_repost(uint32_t slot) { return -1; }
int loop_run(int frames) { return -1; }

#endif
