// Moves buffers through a running queue, and takes its events.
#include "shim.h"

#if SHIM_BUILT

#include <poll.h>
#include <unistd.h>

#include "private.h"

// One chain rings the device's doorbell once.
static struct shim_result repost(struct shim_queue *q, const struct shim_completion *batch, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		q->buffers[i][0].addr = (uintptr_t)q->shape.first_slot + (size_t)batch[i].slot * q->shape.slot_size;
		q->requests[i].wr_id = batch[i].slot;
		q->requests[i].next = i + 1 < count ? &q->requests[i + 1] : NULL;
	}
	struct ibv_recv_wr *refused;
	return shim_check("ibv_post_recv", ibv_post_recv(q->qp, q->requests, &refused));
}

// The device's writes may be in no cache, and Go reads each frame's headers next.
static void prefetch(const struct shim_queue *q, uint32_t slot)
{
	__builtin_prefetch(q->shape.first_slot + (size_t)slot * q->shape.slot_size);
}

static struct shim_result poll_timed(struct shim_queue *q, struct shim_completion *batch, uint32_t most)
{
	struct ibv_cq_ex *cq = q->timed_cq;
	struct ibv_poll_cq_attr attr = {0};
	int code = ibv_start_poll(cq, &attr);
	if (code) // and no ibv_end_poll
		return code == ENOENT || code == EBUSY ? shim_ok : shim_check("ibv_start_poll", code);
	uint32_t count = 0;
	do {
		struct shim_completion *c = &batch[count++];
		*c = (struct shim_completion){.slot = cq->wr_id, .status = cq->status};
		if (cq->status == IBV_WC_SUCCESS) {
			c->length = ibv_wc_read_byte_len(cq);
			c->ticks = ibv_wc_read_completion_ts(cq);
			prefetch(q, c->slot);
		}
	} while (count < most && !(code = ibv_next_poll(cq)));
	struct shim_result result = shim_check("ibv_next_poll", code == ENOENT ? 0 : code);
	ibv_end_poll(cq);
	result.count = count;
	return result;
}

static struct shim_result poll_plain(struct shim_queue *q, struct shim_completion *batch, uint32_t most)
{
	int count = ibv_poll_cq(q->cq, most, q->polled);
	if (count < 0) // not an errno
		return shim_check("ibv_poll_cq", EIO);
	for (int i = 0; i < count; i++) {
		const struct ibv_wc *wc = &q->polled[i];
		batch[i] = (struct shim_completion){.slot = wc->wr_id, .status = wc->status, .length = wc->byte_len};
		prefetch(q, batch[i].slot);
	}
	return (struct shim_result){.count = count};
}

struct shim_result shim_receive(struct shim_queue *q, struct shim_completion *batch, uint32_t used, uint32_t most)
{
	if (used)
		TRY(repost(q, batch, used));
	if (!most)
		return shim_ok;
	return q->timed_cq ? poll_timed(q, batch, most) : poll_plain(q, batch, most);
}

struct shim_result shim_ticks(struct shim_queue *q, uint64_t *ticks)
{
	struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
	TRY(shim_check("ibv_query_rt_values_ex", ibv_query_rt_values_ex(q->context, &values)));
	if (!(values.comp_mask & IBV_VALUES_MASK_RAW_CLOCK))
		return shim_check("ibv_query_rt_values_ex", EOPNOTSUPP);
	// Despite the type these are ticks. mlx4 and mlx5 put them all in tv_nsec.
	*ticks = (uint64_t)values.raw_clock.tv_sec * 1000000000 + (uint64_t)values.raw_clock.tv_nsec;
	return shim_ok;
}

struct shim_result shim_arm(struct shim_queue *q)
{
	return shim_check("ibv_req_notify_cq", ibv_req_notify_cq(q->cq, 0));
}

// Reading the events of a removed device fails with EIO.
static uint32_t after_failed_read(void)
{
	return errno == EAGAIN || errno == EINTR ? 0 : SHIM_DEVICE_FAILED;
}

// Events are acknowledged at once, because one that is not blocks teardown for ever.
static uint32_t take_completion_event(struct shim_queue *q)
{
	struct ibv_cq *cq;
	void *cq_context;
	if (shim_ibv.get_cq_event(q->channel, &cq, &cq_context))
		return after_failed_read();
	shim_ibv.ack_cq_events(cq, 1);
	return SHIM_COMPLETED;
}

static uint32_t classify(const struct shim_queue *q, const struct ibv_async_event *event)
{
	bool our_port = event->element.port_num == q->shape.port;
	switch (event->event_type) {
	case IBV_EVENT_DEVICE_FATAL:
		return SHIM_DEVICE_FAILED;
	case IBV_EVENT_CQ_ERR:
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
		return SHIM_QUEUE_FAILED;
	case IBV_EVENT_PORT_ERR:
		return our_port ? SHIM_PORT_DOWN : 0;
	case IBV_EVENT_PORT_ACTIVE:
		return our_port ? SHIM_PORT_UP : 0;
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_GID_CHANGE:
		return our_port ? SHIM_ADDRESS_CHANGED : 0;
	default:
		return 0;
	}
}

// Stops at a change of the link, so that the caller learns of those in order.
static uint32_t take_async_events(struct shim_queue *q)
{
	uint32_t events = 0;
	struct pollfd more = {.fd = q->context->async_fd, .events = POLLIN};
	do {
		struct ibv_async_event event = {0};
		if (shim_ibv.get_async_event(q->context, &event))
			return events | after_failed_read();
		events |= classify(q, &event);
		shim_ibv.ack_async_event(&event);
	} while (!(events & ~SHIM_ADDRESS_CHANGED) && poll(&more, 1, 0) > 0);
	return events;
}

// Some drivers send no event on removal. The removal then hangs until the device is closed.
static bool is_removed(const struct shim_queue *q)
{
	return q->in_sysfs && access(q->context->device->dev_path, F_OK) && errno == ENOENT;
}

uint32_t shim_events(struct shim_queue *q)
{
	struct pollfd fds[] = {
		{.fd = q->channel->fd, .events = POLLIN},
		{.fd = q->context->async_fd, .events = POLLIN},
	};
	if (poll(fds, 2, 0) <= 0)
		return is_removed(q) ? SHIM_DEVICE_FAILED : 0;
	uint32_t events = 0;
	if (fds[0].revents & POLLIN)
		events |= take_completion_event(q);
	if (fds[1].revents & POLLIN)
		events |= take_async_events(q);
	if ((fds[0].revents | fds[1].revents) & (POLLERR | POLLHUP | POLLNVAL))
		events |= SHIM_DEVICE_FAILED;
	return events;
}

#endif
