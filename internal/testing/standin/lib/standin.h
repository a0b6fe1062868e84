// A stand-in for libibverbs.so.1 and the driver beneath it. It reads its
// devices from $STANDIN_DIR/config, and appends to $STANDIN_DIR/journal what a
// program does, since a Go program runs no exit handler that could report.
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova
#undef ibv_get_device_list

enum { MAX_DEVICES = 16, MAX_PORTS = 2, MAX_SEGMENTS = 2, MAX_EVENTS = 256, MAX_TIMES = 65536 };

// The numbers of EventKind in host.go.
enum injected { OVERSIZE = 1, LINK_FLAP, COMPLETION_ERROR, DEVICE_RESET, PREEMPTION };

// The numbers of NullRegion in host.go.
enum null_region { NULL_WORKS, NULL_ABSENT, NULL_REFUSED, NULL_FAULTS, NULL_TOO_SHORT, NULL_UNCOUNTED };

// What crosses PCIe for a frame besides its data: a CQE, and a receive WQE's data segments.
enum { CQE_SIZE = 64, SEGMENT_SIZE = 16 };

// A file that the test reads and writes while the program runs: see progress_linux.go.
struct progress {
	_Atomic uint64_t released, delivered, lost, finished, flows, bytes, sniffing, rate, sent;
	int64_t times[MAX_TIMES];
};

struct frame {
	const uint8_t *data;
	uint32_t length;
};

struct port {
	struct device *device;
	int number, infiniband, up, lid, mtu, flow_errno;
	int lossless, flood, psn_step, paced, started, preempting;
	long long total, interval, latency, position;
	struct frame *frames;
	size_t frame_count, next_frame;
	// A paced feed has its occasional frames after the others. It has been played up to paced_at, but for a fraction of a frame.
	size_t occasional_count, sent;
	int64_t paced_at;
	double fraction;
	struct { long long after; int kind; } events[MAX_EVENTS];
	int event_count;
	struct progress *progress;
	struct flow *flow;
};

struct device {
	struct ibv_device ibv;
	int max_qp_wr, max_sge, null_region, has_flows, clock_bits, clock_ppm, port_count;
	unsigned long long clock_khz, clock_start;
	bool resetting;
	struct port ports[MAX_PORTS];
	struct context *contexts;
};

struct context {
	struct device *device;
	struct context *next;
	bool dead;
	int children, unacked, event_count;
	struct ibv_async_event events[MAX_EVENTS];
	struct verbs_context verbs;
};

struct pd {
	struct ibv_pd ibv;
	struct mr *regions;
	int qps;
};

struct mr {
	struct ibv_mr ibv;
	struct mr *next;
	unsigned access;
	bool null;
	long posted;
};

struct channel {
	struct ibv_comp_channel ibv;
	struct cq *cqs;
};

struct completion {
	uint64_t wr_id, cycles;
	uint32_t length, status, qpn;
};

struct cq {
	union { struct ibv_cq ibv; struct ibv_cq_ex ex; };
	struct cq *next;
	struct qp *receiver;
	struct completion *entries, *current;
	uint64_t head, tail, mask, cursor, visible, wc_flags;
	bool armed, polling, overrun;
	int qps, undelivered, unacked, async_unacked;
};

struct segment {
	uint8_t *buffer;
	uint32_t length;
	struct mr *mr;
};

struct receive {
	uint64_t wr_id;
	int count;
	struct segment segments[MAX_SEGMENTS];
};

struct qp {
	struct ibv_qp ibv;
	struct receive *queue;
	uint64_t head, tail, mask, depth;
	int port, max_segments, async_unacked;
	struct flow *flow;
};

struct flow {
	struct ibv_flow ibv;
	struct qp *qp;
	struct port *port;
};

// A call site's count and its injected failure.
struct call {
	const char *name;
	long count, nth;
	int error;
};

extern pthread_mutex_t big_lock;
extern struct device devices[MAX_DEVICES];
extern int device_count;

static inline void unlock_at_return(int *unused) { int e = errno; pthread_mutex_unlock(&big_lock); errno = e; }
#define LOCKED __attribute__((cleanup(unlock_at_return))) int locked_ = pthread_mutex_lock(&big_lock)

// ENTER takes the lock, and sets `refusal` to the errno that the call must fail with, or 0.
#define ENTER(call_name) LOCKED; static struct call call_ = {call_name}; int refusal = count_call(&call_)

static inline struct context *context_of(struct ibv_context *c)
{
	return (struct context *)((char *)c - offsetof(struct context, verbs.context));
}

static inline void *fail(int error) { errno = error; return NULL; }

// setup.c
void journal(const char *format, ...) __attribute__((format(printf, 1, 2)));
int violation(int error, const char *format, ...) __attribute__((format(printf, 2, 3)));
int count_call(struct call *call);
int64_t now_ns(clockid_t clock);
uint64_t cycles_now(const struct device *device);
bool capable(int capability);

// device.c
void raise_event(struct context *context, struct ibv_async_event event);
void drop_events(struct context *context, void *object);

// cq.c
void install_cq_ops(struct verbs_context *verbs);
void complete(struct cq *cq, struct completion completion);

// memory.c
struct ibv_mr *alloc_null_mr(struct ibv_pd *pd);

// qp.c
void install_qp_ops(struct verbs_context *verbs, bool flows);
void finish_receive(struct qp *qp, enum ibv_wc_status status, uint32_t length, uint64_t cycles);
void break_qp(struct qp *qp);

// feed.c
void start_feed(struct port *port);
void pace(struct port *port);
bool on_empty_poll(struct qp *qp);
