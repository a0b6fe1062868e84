// Queue pairs, their receive queues, and sniffer flows.
#include "standin.h"
#include <linux/capability.h>

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	static uint32_t last_qpn = 0x1000;
	ENTER("ibv_create_qp");
	const struct context *c = context_of(pd->context);
	bool raw = attr->qp_type == IBV_QPT_RAW_PACKET;
	if (refusal || c->dead)
		return fail(refusal ?: EIO);
	if (raw && !capable(CAP_NET_RAW))
		return fail(EPERM);
	if (raw && !c->device->has_flows)
		return fail(EOPNOTSUPP);
	if (!raw && attr->qp_type != IBV_QPT_UD)
		return fail(violation(EINVAL, "ibv_create_qp: type %d cannot take a flow", attr->qp_type));
	if (!attr->send_cq || !attr->recv_cq || !attr->cap.max_recv_wr || !attr->cap.max_recv_sge)
		return fail(violation(EINVAL, "ibv_create_qp: a CQ or the receive queue is missing"));
	if (attr->cap.max_recv_wr > (uint32_t)c->device->max_qp_wr)
		return fail(violation(EINVAL, "ibv_create_qp: %u receives exceed max_qp_wr", attr->cap.max_recv_wr));
	if (attr->cap.max_recv_sge > (uint32_t)c->device->max_sge || attr->cap.max_recv_sge > MAX_SEGMENTS)
		return fail(violation(EINVAL, "ibv_create_qp: %u scatter entries exceed max_sge, or the stand-in's room", attr->cap.max_recv_sge));
	if (attr->cap.max_recv_wr > (uint32_t)attr->recv_cq->cqe)
		violation(0, "ibv_create_qp: the CQ can overrun, being shallower than the receive queue");
	struct qp *qp = calloc(1, sizeof *qp);
	qp->ibv = (struct ibv_qp){
		.context = pd->context, .qp_context = attr->qp_context, .pd = pd, .send_cq = attr->send_cq,
		.recv_cq = attr->recv_cq, .qp_num = ++last_qpn, .state = IBV_QPS_RESET, .qp_type = attr->qp_type,
	};
	for (qp->depth = attr->cap.max_recv_wr; qp->mask + 1 < qp->depth;)
		qp->mask = qp->mask * 2 + 1;
	qp->max_segments = attr->cap.max_recv_sge;
	qp->queue = calloc(qp->mask + 1, sizeof *qp->queue);
	((struct pd *)pd)->qps++;
	((struct cq *)attr->send_cq)->qps++;
	((struct cq *)attr->recv_cq)->qps++;
	((struct cq *)attr->recv_cq)->receiver = qp;
	journal("made QP");
	return &qp->ibv;
}

static const struct receive *take_receive(struct qp *qp)
{
	const struct receive *r = &qp->queue[qp->head++ & qp->mask];
	for (int i = 0; i < r->count; i++)
		r->segments[i].mr->posted--;
	return r;
}

// A failed completion's length is undefined.
void finish_receive(struct qp *qp, enum ibv_wc_status status, uint32_t length, uint64_t cycles)
{
	const struct receive *r = take_receive(qp);
	complete((struct cq *)qp->ibv.recv_cq, (struct completion){r->wr_id, cycles, status ? 0xdeadbeef : length, status, qp->ibv.qp_num});
}

void break_qp(struct qp *qp)
{
	qp->ibv.state = IBV_QPS_ERR;
	while (qp->head < qp->tail)
		finish_receive(qp, IBV_WC_WR_FLUSH_ERR, 0, 0);
}

// Resetting or destroying a QP discards its receives, and its completions too.
static void discard_receives(struct qp *qp)
{
	struct cq *cq = (struct cq *)qp->ibv.recv_cq;
	while (qp->head < qp->tail)
		take_receive(qp);
	if (cq->receiver == qp)
		cq->head = cq->tail;
}

static int enter_init(struct qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	const struct device *d = context_of(qp->ibv.context)->device;
	bool raw = qp->ibv.qp_type == IBV_QPT_RAW_PACKET;
	int wanted = IBV_QP_STATE | IBV_QP_PORT | (raw ? 0 : IBV_QP_PKEY_INDEX | IBV_QP_QKEY);
	if (mask != wanted)
		return violation(EINVAL, "ibv_modify_qp to INIT: mask %#x, not %#x", mask, wanted);
	if (attr->port_num < 1 || attr->port_num > d->port_count)
		return EINVAL;
	if (raw && d->ports[attr->port_num - 1].infiniband)
		return violation(EINVAL, "ibv_modify_qp: a RAW_PACKET QP on an InfiniBand port");
	qp->port = attr->port_num;
	return 0;
}

int ibv_modify_qp(struct ibv_qp *ibv, struct ibv_qp_attr *attr, int mask)
{
	ENTER("ibv_modify_qp");
	struct qp *qp = (struct qp *)ibv;
	enum ibv_qp_state to = attr->qp_state;
	if (refusal || context_of(ibv->context)->dead)
		return refusal ?: EIO;
	if (to == IBV_QPS_INIT && ibv->state == IBV_QPS_RESET) {
		if ((refusal = enter_init(qp, attr, mask)))
			return refusal;
	} else if (mask == IBV_QP_STATE && to == IBV_QPS_ERR && ibv->state != IBV_QPS_RESET) {
		break_qp(qp);
	} else if (mask == IBV_QP_STATE && to == IBV_QPS_RESET) {
		discard_receives(qp);
	} else if (mask != IBV_QP_STATE || to != IBV_QPS_RTR || ibv->state != IBV_QPS_INIT) {
		return violation(EINVAL, "ibv_modify_qp: from state %d to %d with mask %#x", ibv->state, to, mask);
	}
	ibv->state = to;
	return 0;
}

int ibv_destroy_qp(struct ibv_qp *ibv)
{
	ENTER("ibv_destroy_qp");
	struct qp *qp = (struct qp *)ibv;
	struct cq *cq = (struct cq *)ibv->recv_cq;
	if (refusal)
		return refusal;
	if (qp->flow)
		return violation(EBUSY, "ibv_destroy_qp: its flow is still alive");
	if (qp->async_unacked)
		violation(0, "ibv_destroy_qp would block for good: an event was not acknowledged");
	discard_receives(qp);
	drop_events(context_of(ibv->context), qp);
	if (cq->receiver == qp)
		cq->receiver = NULL;
	cq->qps--;
	((struct cq *)ibv->send_cq)->qps--;
	((struct pd *)ibv->pd)->qps--;
	free(qp->queue);
	free(qp);
	journal("freed QP");
	return 0;
}

static int find_segment(const struct qp *qp, const struct ibv_sge *sge, struct segment *segment)
{
	struct mr *mr = ((struct pd *)qp->ibv.pd)->regions;
	while (mr && mr->ibv.lkey != sge->lkey)
		mr = mr->next;
	if (!mr || !(mr->access & IBV_ACCESS_LOCAL_WRITE))
		return violation(EINVAL, "ibv_post_recv: lkey %#x names no writable MR of the PD", sge->lkey);
	uintptr_t start = (uintptr_t)mr->ibv.addr;
	if (sge->addr < start || sge->addr + sge->length > start + mr->ibv.length)
		return violation(EINVAL, "ibv_post_recv: the buffer lies outside its MR");
	// The buffer is the device's now: spoil it for a program that still reads it.
	if (!mr->null && !(qp->flow && qp->flow->port->flood) && sge->length >= 16)
		memset((void *)(uintptr_t)sge->addr, 0xee, 16);
	*segment = (struct segment){(uint8_t *)(uintptr_t)sge->addr, sge->length, mr};
	return 0;
}

static int post_one(struct qp *qp, const struct ibv_recv_wr *wr)
{
	if (qp->ibv.state == IBV_QPS_RESET)
		return violation(EINVAL, "ibv_post_recv: the QP is in RESET");
	if (qp->tail - qp->head == qp->depth)
		return violation(ENOMEM, "ibv_post_recv: the receive queue is full");
	if (wr->num_sge < 1 || wr->num_sge > qp->max_segments)
		return violation(EINVAL, "ibv_post_recv: %d scatter entries", wr->num_sge);
	struct receive *r = &qp->queue[qp->tail & qp->mask];
	r->wr_id = wr->wr_id;
	r->count = wr->num_sge;
	for (int i = 0, error; i < r->count; i++)
		if ((error = find_segment(qp, &wr->sg_list[i], &r->segments[i])))
			return error;
	for (int i = 0; i < r->count; i++)
		r->segments[i].mr->posted++;
	qp->tail++;
	return 0;
}

static int post_recv(struct ibv_qp *ibv, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	ENTER("ibv_post_recv");
	struct qp *qp = (struct qp *)ibv;
	while (wr && !refusal && !(refusal = post_one(qp, wr)))
		wr = wr->next;
	if (refusal)
		*bad = wr;
	if (ibv->state == IBV_QPS_ERR)
		break_qp(qp);
	return refusal;
}

static struct ibv_flow *create_flow(struct ibv_qp *ibv, struct ibv_flow_attr *attr)
{
	ENTER("ibv_create_flow");
	struct qp *qp = (struct qp *)ibv;
	const struct context *c = context_of(ibv->context);
	if (refusal || c->dead)
		return fail(refusal ?: EIO);
	if (!capable(CAP_NET_RAW))
		return fail(EPERM);
	if (attr->type != IBV_FLOW_ATTR_SNIFFER || attr->size != sizeof *attr || attr->num_of_specs || attr->flags || attr->comp_mask)
		return fail(violation(EINVAL, "ibv_create_flow: not a bare sniffer attribute (type %d, size %d)", attr->type, attr->size));
	if (attr->priority)
		return fail(violation(ENOMEM, "ibv_create_flow: priority %d", attr->priority));
	if (!qp->port || attr->port != qp->port)
		return fail(violation(EINVAL, "ibv_create_flow: port %d, but the QP's is %d", attr->port, qp->port));
	struct port *port = &c->device->ports[attr->port - 1];
	if (port->flow_errno)
		return fail(port->flow_errno);
	if (port->flow)
		return fail(violation(EEXIST, "ibv_create_flow: the program already sniffs this port"));
	if (!port->infiniband && ibv->qp_type != IBV_QPT_RAW_PACKET)
		return fail(violation(EINVAL, "ibv_create_flow: a UD QP on an Ethernet port"));
	if (ibv->state != IBV_QPS_RTR || !qp->tail)
		violation(0, "ibv_create_flow: frames are lost, as the QP is not in RTR with buffers posted");
	struct flow *flow = calloc(1, sizeof *flow);
	*flow = (struct flow){{.context = ibv->context}, qp, port};
	pace(port);
	port->flow = qp->flow = flow;
	port->progress->sniffing = true;
	port->progress->flows++;
	journal("made flow");
	journal("depth %llu", (unsigned long long)(qp->tail - qp->head));
	start_feed(port);
	return &flow->ibv;
}

static int destroy_flow(struct ibv_flow *ibv)
{
	ENTER("ibv_destroy_flow");
	struct flow *flow = (struct flow *)ibv;
	if (refusal)
		return refusal;
	pace(flow->port);
	flow->port->flow = flow->qp->flow = NULL;
	flow->port->progress->sniffing = false;
	free(flow);
	journal("freed flow");
	return 0;
}

void install_qp_ops(struct verbs_context *verbs, bool flows)
{
	verbs->context.ops.post_recv = post_recv;
	verbs->ibv_create_flow = flows ? create_flow : NULL;
	verbs->ibv_destroy_flow = flows ? destroy_flow : NULL;
}
