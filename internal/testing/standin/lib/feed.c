// The wire: a thread for each port that delivers its frames and its mishaps.
#include "standin.h"
#include <signal.h>

static const long long OUTAGE = 200000000, GLANCE = 200000, BEAT = 2000000;

// The feed holds the lock except while it sleeps.
static void rest(long long ns)
{
	pthread_mutex_unlock(&big_lock);
	nanosleep(&(struct timespec){ns / 1000000000, ns % 1000000000}, NULL);
	pthread_mutex_lock(&big_lock);
}

// The feed stands still while nothing sniffs, so that tests know what must arrive.
static struct qp *await_sniffer(struct port *p, bool with_buffer)
{
	for (;; rest(GLANCE)) {
		struct qp *qp = p->flow ? p->flow->qp : NULL;
		if (p->progress->released && qp && qp->ibv.state == IBV_QPS_RTR && (!with_buffer || qp->head < qp->tail))
			return qp;
	}
}

static void fail_queue(struct qp *qp, enum ibv_wc_status status)
{
	finish_receive(qp, status, 0, 0);
	raise_event(context_of(qp->ibv.context), (struct ibv_async_event){{.qp = &qp->ibv}, IBV_EVENT_QP_FATAL});
	break_qp(qp);
}

// deliver scatters a frame over the next receive, and returns the bytes that cross PCIe. What goes to a null MR is
// counted in the frame's length, and is not written.
static uint64_t deliver(const struct port *p, struct qp *qp, const struct frame *f, uint64_t cycles)
{
	const struct receive *r = &qp->queue[qp->head & qp->mask];
	enum null_region null = p->device->null_region;
	uint32_t placed = 0, written = 0;
	bool faulted = false;
	for (const struct segment *s = r->segments; s < r->segments + r->count && placed < f->length; s++) {
		uint32_t part = f->length - placed < s->length ? f->length - placed : s->length;
		if (!s->mr->null) {
			memcpy(s->buffer, f->data + placed, part);
			written += part;
		} else if (null == NULL_FAULTS || null == NULL_TOO_SHORT) {
			faulted = null == NULL_FAULTS;
			break;
		}
		placed += part;
	}
	if (faulted)
		fail_queue(qp, IBV_WC_LOC_PROT_ERR);
	else
		finish_receive(qp, placed < f->length ? IBV_WC_LOC_LEN_ERR : IBV_WC_SUCCESS, null == NULL_UNCOUNTED ? written : placed, cycles);
	return written + CQE_SIZE + SEGMENT_SIZE * qp->max_segments;
}

// offer gives a frame to the sniffer, if that has a buffer.
static void offer(struct port *p, struct qp *qp, const struct frame *f, uint64_t cycles)
{
	if (qp->head == qp->tail) {
		p->progress->lost++;
	} else {
		p->progress->bytes += deliver(p, qp, f, cycles);
		p->progress->delivered++;
	}
}

static void step(struct port *p)
{
	p->position++;
	if (++p->next_frame == p->frame_count)
		p->next_frame = 0;
}

static void advance_psn(uint8_t *copy, const uint8_t *frame, uint32_t by)
{
	enum { PSN = 14 + 20 + 8 + 9 };
	uint32_t psn = (frame[PSN] << 16 | frame[PSN + 1] << 8 | frame[PSN + 2]) + by;
	copy[PSN] = psn >> 16, copy[PSN + 1] = psn >> 8, copy[PSN + 2] = psn;
}

// A flood has no thread: it fills every posted buffer when the CQ is found empty.
static void flood(struct port *p, struct qp *qp)
{
	uint64_t cycles = cycles_now(p->device), before = qp->head, bytes = 0;
	uint32_t ahead = p->psn_step ? p->position / p->frame_count * p->psn_step : 0;
	for (; qp->head < qp->tail && p->position < p->total; step(p)) {
		const struct frame *f = &p->frames[p->next_frame];
		uint8_t *buffer = qp->queue[qp->head & qp->mask].segments[0].buffer;
		bytes += deliver(p, qp, f, cycles);
		if (ahead)
			advance_psn(buffer, f->data, ahead);
		if (p->next_frame + 1 == p->frame_count)
			ahead += p->psn_step;
	}
	p->progress->bytes += bytes;
	p->progress->delivered += qp->head - before;
	p->progress->finished = p->position == p->total;
}

// on_empty_poll lets the feed act when a poll finds the CQ empty. It reports whether it held the poll up, which must
// then return nothing, whatever has completed meanwhile.
bool on_empty_poll(struct qp *qp)
{
	struct port *p = qp && qp->flow ? qp->flow->port : NULL;
	if (p && p->flood && p->progress->released)
		flood(p, qp);
	if (!p || !p->preempting)
		return false;
	p->preempting = false;
	rest(OUTAGE);
	return true;
}

static void set_link(struct port *p, bool up)
{
	char path[512];
	snprintf(path, sizeof path, "%s/ports/%d/state", p->device->ibv.ibdev_path, p->number);
	int fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
	dprintf(fd, up ? "4: ACTIVE\n" : "1: DOWN\n");
	close(fd);
	p->up = up;
	for (struct context *c = p->device->contexts; c; c = c->next)
		raise_event(c, (struct ibv_async_event){{.port_num = p->number}, up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR});
}

static void reset_device(struct device *d)
{
	for (struct context *c = d->contexts; c; c = c->next) {
		c->dead = true;
		raise_event(c, (struct ibv_async_event){.event_type = IBV_EVENT_DEVICE_FATAL});
	}
	for (struct port *p = d->ports; p < d->ports + d->port_count; p++)
		if (p->flow)
			break_qp(p->flow->qp);
	d->resetting = true;
	rest(OUTAGE);
	d->resetting = false;
}

static void inject(struct port *p, enum injected kind)
{
	struct qp *qp = await_sniffer(p, true);
	switch (kind) {
	case OVERSIZE:
		finish_receive(qp, IBV_WC_LOC_LEN_ERR, 0, cycles_now(p->device));
		break;
	case LINK_FLAP:
		set_link(p, false);
		rest(OUTAGE);
		set_link(p, true);
		break;
	case COMPLETION_ERROR:
		fail_queue(qp, IBV_WC_LOC_QP_OP_ERR);
		break;
	case PREEMPTION:
		for (p->preempting = true; p->preempting;)
			rest(GLANCE);
		break;
	case DEVICE_RESET:
		reset_device(p->device);
	}
}

static void feed_one(struct port *p)
{
	struct qp *qp = await_sniffer(p, p->lossless);
	uint64_t cycles = cycles_now(p->device);
	if (p->position < MAX_TIMES)
		p->progress->times[p->position] = now_ns(CLOCK_REALTIME);
	if (p->latency) {
		rest(p->latency);
		qp = await_sniffer(p, p->lossless);
	}
	offer(p, qp, &p->frames[p->next_frame], cycles);
	step(p);
}

// pace plays a paced feed up to the present. What passes without a flow is gone.
void pace(struct port *p)
{
	if (!p->paced)
		return;
	int64_t now = now_ns(CLOCK_MONOTONIC);
	double due = p->paced_at ? p->fraction + (now - p->paced_at) / 1e9 * p->progress->rate : 0;
	uint64_t count = due, sent = p->progress->sent, cycles = cycles_now(p->device);
	p->paced_at = now;
	p->fraction = due - count;
	if (!p->flow) {
		p->next_frame = (p->next_frame + count) % p->frame_count;
		p->sent = sent;
		return;
	}
	for (; p->sent < sent && p->occasional_count; p->sent++)
		offer(p, p->flow->qp, &p->frames[p->frame_count + p->sent % p->occasional_count], cycles);
	for (; count--; step(p))
		offer(p, p->flow->qp, &p->frames[p->next_frame], cycles);
}

static void *feed(void *port)
{
	struct port *p = port;
	LOCKED;
	for (; p->paced; rest(BEAT))
		pace(p);
	for (;;) {
		for (int i = 0; i < p->event_count; i++)
			if (p->events[i].after == p->position)
				inject(p, p->events[i].kind);
		if (p->position == p->total)
			break;
		feed_one(p);
		if (p->interval || p->position % 256 == 0)
			rest(p->interval);
	}
	p->progress->finished = 1;
	return NULL;
}

void start_feed(struct port *p)
{
	sigset_t all, old;
	pthread_t thread;
	if (p->started++)
		return;
	p->progress->delivered = p->progress->lost = p->progress->finished = p->progress->bytes = 0;
	if (p->flood)
		return;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	if (pthread_create(&thread, NULL, feed, p))
		abort();
	pthread_detach(thread);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
}
