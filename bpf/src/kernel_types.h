// The fields of the kernel's types that the journal reads. The loader finds their offsets in the running kernel's BTF.
#pragma once

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct ns_common {
	unsigned int inum;
};

struct pid_namespace {
	struct ns_common ns;
};

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[1];
};

struct task_struct {
	struct task_struct *group_leader;
	struct pid *thread_pid;
	__u64 start_time;
	char comm[16];
};

struct kobject {
	const char *name;
};

struct device {
	struct kobject kobj;
};

struct ib_device {
	char name[64];
};

union ib_gid {
	__u8 raw[16];
};

struct ib_gid_attr {
	union ib_gid gid;
};

enum rdma_restrack_type { RDMA_RESTRACK_QP = 2 };

struct rdma_restrack_entry {
	__u8 no_track : 1;
	struct task_struct *task;
	const char *kern_name;
	enum rdma_restrack_type type;
};

enum ib_qp_type { IB_QPT_SMI };
enum ib_qp_state { IB_QPS_ERR = 6 };
enum ib_mtu { IB_MTU_256 = 1 };
enum ib_event_type { IB_EVENT_QP_FATAL = 1, IB_EVENT_QP_REQ_ERR, IB_EVENT_QP_ACCESS_ERR };

struct ib_qp {
	struct ib_device *device;
	const struct ib_gid_attr *av_sgid_attr;
	__u32 qp_num;
	enum ib_qp_type qp_type;
	__u32 port;
	struct rdma_restrack_entry res;
};

struct ib_global_route {
	union ib_gid dgid;
	__u8 traffic_class;
};

struct rdma_ah_attr {
	struct ib_global_route grh;
	__u8 ah_flags;
};

struct ib_qp_attr {
	enum ib_qp_state qp_state;
	enum ib_mtu path_mtu;
	__u32 rq_psn, sq_psn, dest_qp_num;
	struct rdma_ah_attr ah_attr;
	__u8 timeout, retry_cnt, rnr_retry;
};

struct ib_event {
	union {
		struct ib_qp *qp;
	} element;
	enum ib_event_type event;
};

struct __kernel_sockaddr_storage {
	void *__align;
};

struct rdma_addr {
	struct __kernel_sockaddr_storage src_addr, dst_addr;
};

struct rdma_route {
	struct rdma_addr addr;
};

struct rdma_cm_id {
	struct ib_device *device;
	struct ib_qp *qp;
	struct rdma_route route;
};

struct rdma_id_private {
	struct rdma_cm_id id;
	struct rdma_restrack_entry res;
};

struct rdma_conn_param {
	__u32 qp_num;
};

struct rxe_qp {
	struct ib_qp ibqp;
	struct ib_qp_attr attr;
};

struct mlx5_core_dev {
	struct device *device;
};

struct mlx5_async_ctx {
	struct mlx5_core_dev *dev;
};

struct notifier_block {
	int priority;
};

struct mlx5_qp_table {
	struct notifier_block nb;
};

struct mlx5_ib_dev {
	struct ib_device ib_dev;
	struct mlx5_qp_table qp_table;
};

#pragma clang attribute pop
