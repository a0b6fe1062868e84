// Completion queues and their channels.
#include "standin.h"

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	ENTER("ibv_create_comp_channel");
	if (refusal || context_of(context)->dead)
		return fail(refusal ?: EIO);
	struct channel *channel = calloc(1, sizeof *channel);
	channel->ibv = (struct ibv_comp_channel){.context = context, .fd = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC)};
	context_of(context)->children++;
	journal("made channel");
	return &channel->ibv;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *ibv)
{
	ENTER("ibv_destroy_comp_channel");
	if (refusal)
		return refusal;
	if (((struct channel *)ibv)->cqs)
		return violation(EBUSY, "ibv_destroy_comp_channel: a CQ still uses it");
	if (close(ibv->fd))
		violation(0, "ibv_destroy_comp_channel: the program closed its descriptor");
	context_of(ibv->context)->children--;
	free(ibv);
	journal("freed channel");
	return 0;
}

static struct cq *new_cq(struct ibv_context *context, long size, void *user, struct ibv_comp_channel *ibv, unsigned vector)
{
	if (context_of(context)->dead)
		return fail(EIO);
	if (size < 1 || size >= 1 << 22 || vector)
		return fail(violation(EINVAL, "creating a CQ of %ld entries on vector %u", size, vector));
	struct cq *cq = calloc(1, sizeof *cq);
	while (cq->mask < (uint64_t)size)
		cq->mask = cq->mask * 2 + 1;
	cq->entries = calloc(cq->mask + 1, sizeof *cq->entries);
	cq->ibv = (struct ibv_cq){.context = context, .channel = ibv, .cq_context = user, .cqe = size};
	if (ibv) {
		cq->next = ((struct channel *)ibv)->cqs;
		((struct channel *)ibv)->cqs = cq;
	}
	context_of(context)->children++;
	journal("made CQ");
	return cq;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *user, struct ibv_comp_channel *channel, int vector)
{
	ENTER("ibv_create_cq");
	return refusal ? fail(refusal) : (struct ibv_cq *)new_cq(context, size, user, channel, vector);
}

int ibv_destroy_cq(struct ibv_cq *ibv)
{
	ENTER("ibv_destroy_cq");
	struct cq *cq = (struct cq *)ibv;
	if (refusal)
		return refusal;
	if (cq->qps)
		return violation(EBUSY, "ibv_destroy_cq: a QP still uses it");
	if (cq->unacked || cq->async_unacked)
		violation(0, "ibv_destroy_cq would block for good: events were not acknowledged");
	if (cq->polling)
		violation(0, "ibv_destroy_cq: ibv_end_poll is missing");
	if (ibv->channel) {
		struct cq **link = &((struct channel *)ibv->channel)->cqs;
		while (*link != cq)
			link = &(*link)->next;
		*link = cq->next;
		for (eventfd_t one; cq->undelivered--;)
			eventfd_read(ibv->channel->fd, &one);
	}
	drop_events(context_of(ibv->context), cq);
	context_of(ibv->context)->children--;
	free(cq->entries);
	free(cq);
	journal("freed CQ");
	return 0;
}

void complete(struct cq *cq, struct completion completion)
{
	if (cq->overrun)
		return;
	if (cq->tail - cq->head == (uint64_t)cq->ibv.cqe) {
		cq->overrun = true;
		violation(0, "the CQ of %d entries overran", cq->ibv.cqe);
		raise_event(context_of(cq->ibv.context), (struct ibv_async_event){{.cq = &cq->ibv}, IBV_EVENT_CQ_ERR});
		return;
	}
	cq->entries[cq->tail++ & cq->mask] = completion;
	if (cq->armed) {
		cq->armed = false;
		cq->undelivered++;
		eventfd_write(cq->ibv.channel->fd, 1);
	}
}

// Arming is good for one event, and only for a completion that comes afterwards.
static int req_notify_cq(struct ibv_cq *ibv, int solicited_only)
{
	ENTER("ibv_req_notify_cq");
	if (refusal)
		return refusal;
	if (!ibv->channel || solicited_only)
		return violation(EINVAL, "ibv_req_notify_cq: no channel, or for solicited events only");
	((struct cq *)ibv)->armed = true;
	return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **out, void **user)
{
	eventfd_t one;
	if (eventfd_read(channel->fd, &one))
		return -1;
	ENTER("ibv_get_cq_event");
	if (refusal) {
		eventfd_write(channel->fd, 1);
		return errno = refusal, -1;
	}
	struct cq *cq = ((struct channel *)channel)->cqs;
	while (!cq->undelivered)
		cq = cq->next;
	cq->undelivered--;
	cq->unacked++;
	*out = &cq->ibv;
	*user = cq->ibv.cq_context;
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *ibv, unsigned count)
{
	LOCKED;
	if ((((struct cq *)ibv)->unacked -= count) < 0)
		violation(0, "ibv_ack_cq_events: more events than were received");
}

static int poll_cq(struct ibv_cq *ibv, int room, struct ibv_wc *wc)
{
	ENTER("ibv_poll_cq");
	struct cq *cq = (struct cq *)ibv;
	int n = 0;
	if (refusal)
		return -refusal;
	if (cq->polling)
		return -violation(EINVAL, "ibv_poll_cq: ibv_end_poll is missing");
	if (cq->head == cq->tail && on_empty_poll(cq->receiver))
		return 0;
	for (; n < room && cq->head < cq->tail; n++) {
		const struct completion *c = &cq->entries[cq->head++ & cq->mask];
		wc[n] = (struct ibv_wc){.wr_id = c->wr_id, .status = c->status, .opcode = IBV_WC_RECV, .byte_len = c->length, .qp_num = c->qpn};
	}
	return n;
}

static int advance(struct cq *cq)
{
	if (cq->cursor == cq->visible) {
		cq->current = NULL;
		return ENOENT;
	}
	cq->current = &cq->entries[cq->cursor++ & cq->mask];
	cq->ex.wr_id = cq->current->wr_id;
	cq->ex.status = cq->current->status;
	return 0;
}

static int start_poll(struct ibv_cq_ex *ex, struct ibv_poll_cq_attr *attr)
{
	ENTER("ibv_start_poll");
	struct cq *cq = (struct cq *)ex;
	if (refusal)
		return refusal;
	if (cq->polling || attr->comp_mask)
		return violation(EINVAL, "ibv_start_poll: ibv_end_poll is missing, or comp_mask is set");
	if (cq->head == cq->tail && on_empty_poll(cq->receiver))
		return ENOENT;
	cq->cursor = cq->head;
	cq->visible = cq->tail;
	cq->polling = !advance(cq);
	return cq->polling ? 0 : ENOENT;
}

// Like a provider's, this takes no lock.
static int next_poll(struct ibv_cq_ex *ex)
{
	static __thread struct call call = {"ibv_next_poll"};
	struct cq *cq = (struct cq *)ex;
	if (!cq->polling)
		return violation(EINVAL, "ibv_next_poll without a successful ibv_start_poll");
	return count_call(&call) ?: advance(cq);
}

static void end_poll(struct ibv_cq_ex *ex)
{
	LOCKED;
	struct cq *cq = (struct cq *)ex;
	if (!cq->polling)
		violation(0, "ibv_end_poll without a successful ibv_start_poll");
	else
		cq->head = cq->cursor;
	cq->polling = false;
	cq->current = NULL;
}

static const struct completion *field(struct ibv_cq_ex *ex, uint64_t flag, const char *name)
{
	static const struct completion rubbish = {.length = 0xdeadbeef, .cycles = 0xdeadbeef};
	struct cq *cq = (struct cq *)ex;
	if (!cq->current || (cq->wc_flags & flag) != flag) {
		violation(0, "reading %s: there is no completion, or the CQ did not ask for it", name);
		return &rubbish;
	}
	return cq->current;
}

static uint32_t read_byte_len(struct ibv_cq_ex *ex) { return field(ex, IBV_WC_EX_WITH_BYTE_LEN, "byte_len")->length; }
static uint32_t read_qp_num(struct ibv_cq_ex *ex) { return field(ex, IBV_WC_EX_WITH_QP_NUM, "qp_num")->qpn; }
static uint64_t read_ts(struct ibv_cq_ex *ex) { return field(ex, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP, "the timestamp")->cycles; }
static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *ex) { return IBV_WC_RECV; }
static uint32_t read_zero(struct ibv_cq_ex *ex) { return 0; }

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	ENTER("ibv_create_cq_ex");
	uint64_t offered = IBV_WC_STANDARD_FLAGS;
	if (context_of(context)->device->clock_khz)
		offered |= IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
	if (refusal || attr->wc_flags & ~offered)
		return fail(refusal ?: EOPNOTSUPP);
	struct cq *cq = new_cq(context, attr->cqe, attr->cq_context, attr->channel, attr->comp_vector);
	if (!cq)
		return NULL;
	cq->wc_flags = attr->wc_flags;
	cq->ex.start_poll = start_poll;
	cq->ex.next_poll = next_poll;
	cq->ex.end_poll = end_poll;
	cq->ex.read_byte_len = read_byte_len;
	cq->ex.read_qp_num = read_qp_num;
	cq->ex.read_completion_ts = read_ts;
	cq->ex.read_opcode = read_opcode;
	cq->ex.read_vendor_err = cq->ex.read_wc_flags = read_zero;
	return &cq->ex;
}

void install_cq_ops(struct verbs_context *verbs)
{
	verbs->create_cq_ex = create_cq_ex;
	verbs->context.ops.poll_cq = poll_cq;
	verbs->context.ops.req_notify_cq = req_notify_cq;
}

const char *ibv_wc_status_str(enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_SUCCESS: return "success";
	case IBV_WC_LOC_LEN_ERR: return "local length error";
	case IBV_WC_LOC_QP_OP_ERR: return "local QP operation error";
	case IBV_WC_WR_FLUSH_ERR: return "Work Request Flushed Error";
	default: return "unknown";
	}
}
