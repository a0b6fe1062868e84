#include "rss.h"

#include <errno.h>
#include <stddef.h>

#if __has_include(<infiniband/verbs.h>)

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>

#define CALL(name) ((__typeof__(&name))dlsym(r->library, #name))
#define NEED(made, call) \
	if (!(made))     \
	return call

struct rss {
	void *library;
	uint8_t *memory;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_cq *cqs[RSS_QUEUES];
	struct ibv_wq *wqs[RSS_QUEUES];
	struct ibv_rwq_ind_table *table;
	struct ibv_qp *qp;
	struct ibv_flow *flow;
};

static const char *open_queue(struct rss *r, int queue)
{
	NEED(r->cqs[queue] = CALL(ibv_create_cq)(r->context, RSS_SLOTS, NULL, NULL, 0), "ibv_create_cq");
	struct ibv_wq_init_attr init = {.wq_type = IBV_WQT_RQ, .max_wr = RSS_SLOTS, .max_sge = 1, .pd = r->pd, .cq = r->cqs[queue]};
	NEED(r->wqs[queue] = ibv_create_wq(r->context, &init), "ibv_create_wq");
	struct ibv_wq_attr ready = {.attr_mask = IBV_WQ_ATTR_STATE, .wq_state = IBV_WQS_RDY};
	NEED(!(errno = ibv_modify_wq(r->wqs[queue], &ready)), "ibv_modify_wq");
	for (size_t slot = (size_t)queue * RSS_SLOTS; slot < (size_t)(queue + 1) * RSS_SLOTS; slot++) {
		struct ibv_sge sge = {(uintptr_t)r->memory + slot * RSS_SLOT_SIZE, RSS_SLOT_SIZE, r->mr->lkey};
		struct ibv_recv_wr request = {.wr_id = slot, .sg_list = &sge, .num_sge = 1}, *refused;
		NEED(!(errno = ibv_post_wq_recv(r->wqs[queue], &request, &refused)), "ibv_post_wq_recv");
	}
	return NULL;
}

const char *rss_open(struct rss **made, const char *device, int port)
{
	const size_t size = (size_t)RSS_QUEUES * RSS_SLOTS * RSS_SLOT_SIZE;
	struct rss *r = *made = calloc(1, sizeof *r);
	NEED(r && (r->memory = malloc(size)), "malloc");
	errno = ENOENT;
	NEED(r->library = dlopen("libibverbs.so.1", RTLD_NOW), "dlopen");
	struct ibv_device **devices = CALL(ibv_get_device_list)(NULL);
	NEED(devices, "ibv_get_device_list");
	errno = ENODEV;
	for (struct ibv_device **d = devices; *d && !r->context; d++)
		if (!strcmp((*d)->name, device))
			r->context = CALL(ibv_open_device)(*d);
	CALL(ibv_free_device_list)(devices);
	NEED(r->context, "ibv_open_device");
	NEED(r->pd = CALL(ibv_alloc_pd)(r->context), "ibv_alloc_pd");
	NEED(r->mr = CALL(ibv_reg_mr)(r->pd, r->memory, size, IBV_ACCESS_LOCAL_WRITE), "ibv_reg_mr");
	for (int queue = 0; queue < RSS_QUEUES; queue++) {
		const char *failed = open_queue(r, queue);
		NEED(!failed, failed);
	}
	struct ibv_rwq_ind_table_init_attr table = {.log_ind_tbl_size = __builtin_ctz(RSS_QUEUES), .ind_tbl = r->wqs};
	NEED(r->table = ibv_create_rwq_ind_table(r->context, &table), "ibv_create_rwq_ind_table");

	// A key of two bytes, repeated, gives the same hash with the addresses exchanged. Only the source port differs between connections.
	uint8_t key[40];
	for (size_t i = 0; i < sizeof key; i++)
		key[i] = i % 2 ? 0x5a : 0x6d;
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH,
		.pd = r->pd,
		.rwq_ind_tbl = r->table,
		.rx_hash_conf = {IBV_RX_HASH_FUNC_TOEPLITZ, sizeof key, key,
				 IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4 | IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP},
	};
	// ibv_create_qp_ex would do, but it refers to the library, which is not linked.
	struct verbs_context *extended = verbs_get_ctx_op(r->context, create_qp_ex);
	errno = EOPNOTSUPP;
	NEED(extended && (r->qp = extended->create_qp_ex(r->context, &init)), "ibv_create_qp_ex");
	struct ibv_flow_attr flow = {.type = IBV_FLOW_ATTR_SNIFFER, .size = sizeof flow, .port = port};
	NEED(r->flow = ibv_create_flow(r->qp, &flow), "ibv_create_flow");
	return NULL;
}

const uint8_t *rss_next(struct rss *r, int queue, uint32_t *length)
{
	struct ibv_wc done;
	if (ibv_poll_cq(r->cqs[queue], 1, &done) != 1 || done.status != IBV_WC_SUCCESS)
		return NULL;
	*length = done.byte_len;
	return r->memory + done.wr_id * RSS_SLOT_SIZE;
}

void rss_close(struct rss *r)
{
	if (!r)
		return;
	if (r->flow)
		ibv_destroy_flow(r->flow);
	if (r->qp)
		CALL(ibv_destroy_qp)(r->qp);
	if (r->table)
		ibv_destroy_rwq_ind_table(r->table);
	for (int queue = 0; queue < RSS_QUEUES; queue++) {
		if (r->wqs[queue])
			ibv_destroy_wq(r->wqs[queue]);
		if (r->cqs[queue])
			CALL(ibv_destroy_cq)(r->cqs[queue]);
	}
	if (r->mr)
		CALL(ibv_dereg_mr)(r->mr);
	if (r->pd)
		CALL(ibv_dealloc_pd)(r->pd);
	if (r->context)
		CALL(ibv_close_device)(r->context);
	free(r->memory);
	free(r);
}

#else

const char *rss_open(struct rss **made, const char *device, int port)
{
	errno = ENOSYS;
	return "a build without infiniband/verbs.h";
}

const uint8_t *rss_next(struct rss *r, int queue, uint32_t *length) { return NULL; }
void rss_close(struct rss *r) {}

#endif
