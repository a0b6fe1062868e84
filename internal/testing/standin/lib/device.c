// Devices, contexts, queries and asynchronous events.
#include "standin.h"

static int node_error(const struct device *d)
{
	char path[128];
	snprintf(path, sizeof path, "/dev/infiniband/%s", d->ibv.dev_name);
	return access(path, R_OK | W_OK) ? errno : 0;
}

struct ibv_device **ibv_get_device_list(int *count)
{
	ENTER("ibv_get_device_list");
	if (refusal)
		return fail(refusal);
	struct ibv_device **list = calloc(MAX_DEVICES + 1, sizeof *list);
	int n = 0;
	for (struct device *d = devices; d < devices + device_count; d++)
		if (!d->resetting && node_error(d) != ENOENT)
			list[n++] = &d->ibv;
	if (count)
		*count = n;
	journal("made device list");
	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
	journal("freed device list");
	free(list);
}

const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }
int ibv_fork_init(void) { return 0; }

static void describe_device(const struct device *d, struct ibv_device_attr *attr)
{
	*attr = (struct ibv_device_attr){
		.vendor_id = 0x2c9, .max_mr_size = ~0ULL, .max_qp = 131072, .max_qp_wr = d->max_qp_wr, .max_sge = d->max_sge,
		.max_cq = 1 << 24, .max_cqe = (1 << 22) - 1, .max_mr = 1 << 24, .max_pd = 1 << 23,
		.phys_port_cnt = d->port_count, .device_cap_flags = d->has_flows ? IBV_DEVICE_MANAGED_FLOW_STEERING : 0,
	};
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	ENTER("ibv_query_device");
	if (refusal || context_of(context)->dead)
		return refusal ?: EIO;
	describe_device(context_of(context)->device, attr);
	return 0;
}

static int query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
			   struct ibv_device_attr_ex *attr, size_t size)
{
	ENTER("ibv_query_device_ex");
	const struct device *d = context_of(context)->device;
	if (refusal || context_of(context)->dead)
		return refusal ?: EIO;
	memset(attr, 0, size);
	describe_device(d, &attr->orig_attr);
	attr->hca_core_clock = d->clock_khz;
	attr->completion_timestamp_mask = d->clock_khz ? ~0ULL >> (64 - d->clock_bits) : 0;
	return 0;
}

// As mlx5 does, this puts the whole cycle count in tv_nsec.
static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	ENTER("ibv_query_rt_values_ex");
	if (refusal || context_of(context)->dead)
		return refusal ?: EIO;
	if (values->comp_mask != IBV_VALUES_MASK_RAW_CLOCK)
		return violation(EINVAL, "ibv_query_rt_values_ex: comp_mask %#x", values->comp_mask);
	values->raw_clock = (struct timespec){0, cycles_now(context_of(context)->device)};
	return 0;
}

// The exported symbol fills only the older, shorter struct.
int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *out)
{
	ENTER("ibv_query_port");
	const struct device *d = context_of(context)->device;
	if (refusal || context_of(context)->dead)
		return refusal ?: EIO;
	if (number < 1 || number > d->port_count)
		return EINVAL;
	const struct port *p = &d->ports[number - 1];
	struct ibv_port_attr attr = {
		.state = p->up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN, .phys_state = p->up ? 5 : 3, .lid = p->lid,
		.max_mtu = IBV_MTU_4096, .active_mtu = p->infiniband || p->mtu > 4200 ? IBV_MTU_4096 : IBV_MTU_1024,
		.link_layer = p->infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET, .pkey_tbl_len = 1,
	};
	memcpy(out, &attr, offsetof(struct ibv_port_attr, flags));
	return 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	ENTER("ibv_open_device");
	struct device *d = (struct device *)device;
	if (refusal || d->resetting || (refusal = node_error(d)))
		return fail(refusal ?: ENODEV);
	struct context *c = calloc(1, sizeof *c);
	c->device = d;
	c->next = d->contexts;
	d->contexts = c;
	c->verbs.sz = sizeof c->verbs;
	c->verbs.query_device_ex = query_device_ex;
	c->verbs.alloc_null_mr = d->null_region == NULL_ABSENT ? NULL : alloc_null_mr;
	c->verbs.query_rt_values = d->clock_khz ? query_rt_values : NULL;
	c->verbs.context = (struct ibv_context){
		.device = device, .cmd_fd = -1, .async_fd = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC),
		.num_comp_vectors = 1, .abi_compat = __VERBS_ABI_IS_EXTENDED,
	};
	install_cq_ops(&c->verbs);
	install_qp_ops(&c->verbs, d->has_flows);
	journal("made context");
	return &c->verbs.context;
}

int ibv_close_device(struct ibv_context *context)
{
	ENTER("ibv_close_device");
	struct context *c = context_of(context), **link = &c->device->contexts;
	if (c->children)
		refusal = violation(EBUSY, "ibv_close_device: %d objects are still alive", c->children);
	if (refusal)
		return errno = refusal, -1;
	if (c->unacked)
		violation(0, "ibv_close_device: %d asynchronous events were never acknowledged", c->unacked);
	while (*link != c)
		link = &(*link)->next;
	*link = c->next;
	if (close(context->async_fd))
		violation(0, "ibv_close_device: the program closed async_fd");
	free(c);
	journal("freed context");
	return 0;
}

void raise_event(struct context *c, struct ibv_async_event event)
{
	if (c->event_count == MAX_EVENTS)
		return;
	c->events[c->event_count++] = event;
	eventfd_write(c->verbs.context.async_fd, 1);
}

static void remove_event(struct context *c, int i)
{
	memmove(c->events + i, c->events + i + 1, (--c->event_count - i) * sizeof *c->events);
}

// The kernel withdraws the unread events of an object that is destroyed.
void drop_events(struct context *c, void *object)
{
	eventfd_t one;
	for (int i = c->event_count - 1; i >= 0; i--)
		if (c->events[i].element.qp == object) {
			remove_event(c, i);
			eventfd_read(c->verbs.context.async_fd, &one);
		}
}

// Acknowledging names no context, so port and device events are counted on the last that gave one.
static __thread struct context *last_asked;

static int *unacked_count(const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR: return &((struct cq *)event->element.cq)->async_unacked;
	case IBV_EVENT_QP_FATAL: return &((struct qp *)event->element.qp)->async_unacked;
	default: return last_asked ? &last_asked->unacked : NULL;
	}
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct context *c = context_of(context);
	eventfd_t one;
	if (eventfd_read(context->async_fd, &one))
		return -1;
	ENTER("ibv_get_async_event");
	if (refusal) {
		eventfd_write(context->async_fd, 1);
		return errno = refusal, -1;
	}
	*event = c->events[0];
	remove_event(c, 0);
	last_asked = c;
	++*unacked_count(event);
	return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
	LOCKED;
	int *count = unacked_count(event);
	if (!count || --*count < 0)
		violation(0, "ibv_ack_async_event: no such event is outstanding on this thread");
}

const char *ibv_event_type_str(enum ibv_event_type type)
{
	switch (type) {
	case IBV_EVENT_CQ_ERR: return "CQ error";
	case IBV_EVENT_QP_FATAL: return "local work queue catastrophic error";
	case IBV_EVENT_DEVICE_FATAL: return "local catastrophic error";
	case IBV_EVENT_PORT_ACTIVE: return "port active";
	case IBV_EVENT_PORT_ERR: return "port error";
	default: return "unknown";
	}
}
