// Reports what happens to the host's QPs. The programs copy, and internal/host/journal interprets.
//
// They are kprobes, because fentry would keep the drivers from being unloaded.
#include "base.h"

#include <bpf/bpf_core_read.h>

#include "kernel_types.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// Where struct pt_regs has the first five arguments and the result, so that one object serves every CPU.
SETTING __u32 registers[6];
// The inode of the reader's pid namespace.
SETTING __u32 pid_namespace;

#define RESULT 5
#define MAX_PID_LEVELS 33
#define SOCKET_ADDRESS 32
#define COMMAND_HEADER 16
#define COMMAND_BYTES 176 // through the QP context's next_rcv_psn

enum qp_event_kind {
	QP_CREATED = 1,
	QP_MODIFIED, // data has the two GIDs
	QP_DESTROYED,
	QP_FAILED, // code is an enum ib_event_type, or 0 if the driver gave none
	QP_CONNECTING, // data has the connection manager's two addresses
	MLX5_COMMAND, // device is the bus address, and data the command's start
	MLX5_FAILED, // code is the firmware's event type
	MODULE_LOADED,
};

struct qp_event {
	__u64 time, process_start;
	enum qp_event_kind kind;
	__u32 pid, qpn, type, port, code;
	// What the mask leaves out is undefined.
	__u32 mask, state, mtu, rqpn, sq_psn, rq_psn;
	__u8 timeout, retries, rnr_retries, traffic_class;
	bool is_kernel, has_gids;
	bool is_drivers; // the command is part of a verbs call, which has an event of its own
	__u8 unused;
	__u8 device[64], owner[32], data[COMMAND_BYTES];
};

// Keeps the type in the BTF, for bpf2go.
const struct qp_event *unused_event __attribute__((unused));

// A call that has begun. Its event is sent if it succeeds.
struct qp_call {
	struct qp_event event;
	__u64 first, second;
};

// Calls nest, so a thread has one of each.
enum call_kind { MODIFY, DESTROY, COMMAND_EXEC, COMMAND_DO };

struct qp_call_key {
	__u32 thread, kind;
};

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4 << 20);
} events SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 2048);
	__type(key, struct qp_call_key);
	__type(value, struct qp_call);
} calls SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u64);
} lost SEC(".maps");

static __always_inline void *argument(void *ctx, int n)
{
	void *value = 0;

	bpf_probe_read_kernel(&value, sizeof(value), ctx + registers[n]);
	return value;
}

#define containing(pointer, type, field) ((type *)((void *)(pointer) - bpf_core_field_offset(((type *)0)->field)))

static __always_inline void count_lost(void)
{
	__u32 zero = 0;
	__u64 *count = bpf_map_lookup_elem(&lost, &zero);

	if (count)
		__sync_fetch_and_add(count, 1);
}

static __always_inline int send(struct qp_event *event)
{
	event->time = bpf_ktime_get_ns();
	if (bpf_ringbuf_output(&events, event, sizeof(*event), 0))
		count_lost();
	return 0;
}

// The pid stays 0 for a process outside the reader's namespace.
static __always_inline void describe_process(struct qp_event *event, struct task_struct *thread)
{
	struct task_struct *task = BPF_CORE_READ(thread, group_leader);
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	__u32 level = BPF_CORE_READ(pid, level);
	void *numbers = __builtin_preserve_access_index(&pid->numbers);

	bpf_core_read_str(event->owner, 16, &task->comm);
	event->process_start = BPF_CORE_READ(task, start_time);
	for (__u32 i = 0; pid && i < MAX_PID_LEVELS && i <= level; i++) {
		struct upid *number = numbers + i * bpf_core_type_size(struct upid);

		if (BPF_CORE_READ(number, ns, ns.inum) == pid_namespace) {
			event->pid = BPF_CORE_READ(number, nr);
			break;
		}
	}
}

static __always_inline void describe_owner(struct qp_event *event, struct rdma_restrack_entry *resource)
{
	const char *module = BPF_CORE_READ(resource, kern_name);

	if (module) {
		event->is_kernel = true;
		bpf_probe_read_kernel_str(event->owner, sizeof(event->owner), module);
	} else {
		describe_process(event, BPF_CORE_READ(resource, task));
	}
}

static __always_inline void describe_device(struct qp_event *event, struct ib_device *device)
{
	bpf_core_read_str(event->device, sizeof(event->device), &device->name);
}

// Returns false for a QP that its driver keeps to itself.
static __always_inline bool describe_qp(struct qp_event *event, struct ib_qp *qp)
{
	struct rdma_restrack_entry *resource = __builtin_preserve_access_index(&qp->res);

	if (bpf_core_field_exists(resource->no_track) && BPF_CORE_READ_BITFIELD_PROBED(resource, no_track))
		return false;
	describe_device(event, BPF_CORE_READ(qp, device));
	describe_owner(event, resource);
	event->qpn = BPF_CORE_READ(qp, qp_num);
	event->type = BPF_CORE_READ(qp, qp_type);
	event->port = BPF_CORE_READ_BITFIELD_PROBED(qp, port); // one byte before Linux 5.13
	return true;
}

static __always_inline struct qp_call_key key_of(enum call_kind kind)
{
	return (struct qp_call_key){bpf_get_current_pid_tgid(), kind};
}

static __always_inline struct qp_call *under_way(enum call_kind kind)
{
	struct qp_call_key key = key_of(kind);

	return bpf_map_lookup_elem(&calls, &key);
}

// The kernel skips a return probe when too many threads are in the function. The thread's next return must not
// pass for that one, even if its call is of no interest.
static __always_inline void drop_stale(enum call_kind kind)
{
	struct qp_call_key key = key_of(kind);

	if (under_way(kind) && bpf_map_delete_elem(&calls, &key) == 0)
		count_lost();
}

static __always_inline int begin(enum call_kind kind, struct qp_call *call)
{
	struct qp_call_key key = key_of(kind);

	call->event.time = bpf_ktime_get_ns();
	if (bpf_map_update_elem(&calls, &key, call, BPF_ANY))
		count_lost();
	return 0;
}

static __always_inline int end(void *ctx, enum call_kind kind, struct qp_call *call, bool succeeded)
{
	struct qp_call_key key = key_of(kind);

	if (succeeded && (int)(long)argument(ctx, RESULT) == 0)
		send(&call->event);
	bpf_map_delete_elem(&calls, &key);
	return 0;
}

// rdma_restrack_add(resource) is the last step of every way to create a QP.
SEC("kprobe")
int qp_created(void *ctx)
{
	struct rdma_restrack_entry *resource = argument(ctx, 0);
	struct qp_event event = {.kind = QP_CREATED};

	if (BPF_CORE_READ(resource, type) != RDMA_RESTRACK_QP || !describe_qp(&event, containing(resource, struct ib_qp, res)))
		return 0;
	return send(&event);
}

// _ib_modify_qp(qp, attributes, mask, udata), or else its two callers
SEC("kprobe")
int qp_modify(void *ctx)
{
	struct qp_call call = {.event.kind = QP_MODIFIED, .first = (__u64)argument(ctx, 0), .second = (__u64)argument(ctx, 1)};

	drop_stale(MODIFY);
	call.event.mask = (__u64)argument(ctx, 2);
	return begin(MODIFY, &call);
}

SEC("kretprobe")
int qp_modified(void *ctx)
{
	struct qp_call *call = under_way(MODIFY);

	if (!call)
		return 0;
	struct qp_event *event = &call->event;
	struct ib_qp *qp = (void *)call->first;
	struct ib_qp_attr *attr = (void *)call->second;
	const struct ib_gid_attr *own = BPF_CORE_READ(qp, av_sgid_attr);

	event->state = BPF_CORE_READ(attr, qp_state);
	event->mtu = BPF_CORE_READ(attr, path_mtu);
	event->rqpn = BPF_CORE_READ(attr, dest_qp_num);
	event->sq_psn = BPF_CORE_READ(attr, sq_psn);
	event->rq_psn = BPF_CORE_READ(attr, rq_psn);
	event->timeout = BPF_CORE_READ(attr, timeout);
	event->retries = BPF_CORE_READ(attr, retry_cnt);
	event->rnr_retries = BPF_CORE_READ(attr, rnr_retry);
	event->traffic_class = BPF_CORE_READ(attr, ah_attr.grh.traffic_class);
	event->has_gids = BPF_CORE_READ(attr, ah_attr.ah_flags) & 1; // IB_AH_GRH
	bpf_core_read(event->data, 16, &own->gid);
	bpf_core_read(event->data + 16, 16, &attr->ah_attr.grh.dgid);
	return end(ctx, MODIFY, call, describe_qp(event, qp));
}

// ib_destroy_qp_user(qp, udata)
SEC("kprobe")
int qp_destroy(void *ctx)
{
	struct qp_call call = {.event.kind = QP_DESTROYED};

	drop_stale(DESTROY);
	return describe_qp(&call.event, argument(ctx, 0)) ? begin(DESTROY, &call) : 0;
}

SEC("kretprobe")
int qp_destroyed(void *ctx)
{
	struct qp_call *call = under_way(DESTROY);

	return call ? end(ctx, DESTROY, call, true) : 0;
}

// ib_uverbs_qp_event_handler(event, context)
SEC("kprobe")
int qp_async_event(void *ctx)
{
	struct ib_event *async = argument(ctx, 0);
	struct qp_event event = {.kind = QP_FAILED, .code = BPF_CORE_READ(async, event)};

	if (event.code < IB_EVENT_QP_FATAL || event.code > IB_EVENT_QP_ACCESS_ERR || !describe_qp(&event, BPF_CORE_READ(async, element.qp)))
		return 0;
	return send(&event);
}

// rdma_connect(id, parameters), rdma_connect_locked and rdma_accept
SEC("kprobe")
int cm_connecting(void *ctx)
{
	struct rdma_cm_id *id = argument(ctx, 0);
	struct rdma_conn_param *parameters = argument(ctx, 1);
	struct ib_qp *qp = BPF_CORE_READ(id, qp);
	struct qp_event event = {.kind = QP_CONNECTING};

	event.qpn = qp ? BPF_CORE_READ(qp, qp_num) : BPF_CORE_READ(parameters, qp_num);
	if (!event.qpn)
		return 0;
	describe_device(&event, BPF_CORE_READ(id, device));
	describe_owner(&event, __builtin_preserve_access_index(&containing(id, struct rdma_id_private, id)->res));
	bpf_core_read(event.data, SOCKET_ADDRESS, &id->route.addr.src_addr);
	bpf_core_read(event.data + SOCKET_ADDRESS, SOCKET_ADDRESS, &id->route.addr.dst_addr);
	return send(&event);
}

// rxe_qp_error(qp) is how Soft-RoCE fails a QP, and also how it obeys an owner who asks for the error state.
SEC("kprobe")
int rxe_failed(void *ctx)
{
	struct rxe_qp *own = argument(ctx, 0);
	struct ib_qp *qp = __builtin_preserve_access_index(&own->ibqp);
	struct qp_call *modify = under_way(MODIFY);
	struct qp_event event = {.kind = QP_FAILED};

	if ((modify && modify->first == (__u64)qp) || BPF_CORE_READ(own, attr.qp_state) == IB_QPS_ERR || !describe_qp(&event, qp))
		return 0;
	return send(&event);
}

enum { CREATE_QP = 0x500, DESTROY_QP = 0x501, QUERY_QP = 0x50b, INIT2INIT_QP = 0x50e, CREATE_DCT = 0x710, DESTROY_DCT = 0x711 };

static __always_inline __u32 opcode_of(const struct qp_event *event)
{
	return event->data[0] << 8 | event->data[1];
}

// Takes the arguments (device, in, in_size). Returns false unless a process sent the command, and it changes a QP.
static __always_inline bool describe_command(struct qp_event *event, void *ctx, struct mlx5_core_dev *device)
{
	const void *in = argument(ctx, 1);

	bpf_probe_read_kernel(event->data, COMMAND_HEADER, in);
	__u32 opcode = opcode_of(event), user = event->data[2] << 8 | event->data[3];
	bool changes_qp = (opcode >= CREATE_QP && opcode <= INIT2INIT_QP && opcode != QUERY_QP) || opcode == CREATE_DCT || opcode == DESTROY_DCT;

	if (!user || !changes_qp)
		return false;
	if ((int)(long)argument(ctx, 2) >= COMMAND_BYTES)
		bpf_probe_read_kernel(event->data, COMMAND_BYTES, in);
	else if (opcode == CREATE_DCT)
		bpf_probe_read_kernel(event->data, 80, in);
	bpf_probe_read_kernel_str(event->device, sizeof(event->device), BPF_CORE_READ(device, device, kobj.name));
	describe_process(event, (void *)bpf_get_current_task());
	event->is_drivers = under_way(MODIFY) || under_way(DESTROY);
	return true;
}

static __always_inline int command_begins(void *ctx, enum call_kind kind)
{
	struct qp_call call = {.event.kind = MLX5_COMMAND, .first = (__u64)argument(ctx, 3)};

	drop_stale(kind);
	return describe_command(&call.event, ctx, argument(ctx, 0)) ? begin(kind, &call) : 0;
}

static __always_inline int command_ends(void *ctx, enum call_kind kind)
{
	struct qp_call *call = under_way(kind);
	__u8 out[12] = {};

	if (!call)
		return 0;
	bpf_probe_read_kernel(out, sizeof(out), (void *)call->first);
	call->event.qpn = out[9] << 16 | out[10] << 8 | out[11]; // only a creation's answer has one
	// mlx5_cmd_exec reports the commands that it hands to mlx5_cmd_do.
	return end(ctx, kind, call, out[0] == 0 && (kind == COMMAND_EXEC || !under_way(COMMAND_EXEC)));
}

// mlx5_cmd_exec(device, in, in_size, out, out_size)
SEC("kprobe")
int mlx5_exec(void *ctx) { return command_begins(ctx, COMMAND_EXEC); }

SEC("kretprobe")
int mlx5_executed(void *ctx) { return command_ends(ctx, COMMAND_EXEC); }

// mlx5_cmd_do has the same arguments. DEVX uses it since Linux 5.18.
SEC("kprobe")
int mlx5_do(void *ctx) { return command_begins(ctx, COMMAND_DO); }

SEC("kretprobe")
int mlx5_done(void *ctx) { return command_ends(ctx, COMMAND_DO); }

// mlx5_cmd_exec_cb(context, in, in_size, ...) is how newer kernels destroy the QPs of a process that has ended.
SEC("kprobe")
int mlx5_exec_later(void *ctx)
{
	struct mlx5_async_ctx *context = argument(ctx, 0);
	struct qp_event event = {.kind = MLX5_COMMAND};

	return describe_command(&event, ctx, BPF_CORE_READ(context, dev)) && opcode_of(&event) == DESTROY_QP ? send(&event) : 0;
}

enum { WQ_CATAS_ERROR = 0x05, WQ_INVAL_REQ_ERROR = 0x10, WQ_ACCESS_ERROR = 0x11, EQE_QUEUE = 52 };

// rsc_event_notifier(block, type, entry) gets the firmware's events for every QP, the kernel's and DEVX's too.
SEC("kprobe")
int mlx5_failed(void *ctx)
{
	struct mlx5_qp_table *table = containing(argument(ctx, 0), struct mlx5_qp_table, nb);
	struct qp_event event = {.kind = MLX5_FAILED, .code = (__u8)(long)argument(ctx, 1)};
	struct { __u8 type, reserved[3]; __be32 number; } queue = {};

	if (event.code != WQ_CATAS_ERROR && event.code != WQ_INVAL_REQ_ERROR && event.code != WQ_ACCESS_ERROR)
		return 0;
	if (bpf_probe_read_kernel(&queue, sizeof(queue), argument(ctx, 2) + EQE_QUEUE) || queue.type != 0) // 0 is a QP
		return 0;
	event.qpn = bpf_ntohl(queue.number) & 0xffffff;
	describe_device(&event, __builtin_preserve_access_index(&containing(table, struct mlx5_ib_dev, qp_table)->ib_dev));
	return send(&event);
}

SEC("raw_tracepoint/module_load")
int module_loaded(void *ctx)
{
	struct qp_event event = {.kind = MODULE_LOADED};

	return send(&event);
}
