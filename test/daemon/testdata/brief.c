// QPs that no listing would see.
//
//   brief job NAME   connects rxe0 to rxe1 without CM, writes three messages at once, and ends after 50 ms
//   brief churn N    creates and destroys N QPs on rxe0
#include <err.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE, IPV4_GID_INDEX = 1, MESSAGES = 3 };

struct end {
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	struct ibv_qp *qp;
	union ibv_gid gid;
	uint32_t psn;
};

static void *made(void *object)
{
	if (!object)
		err(1, "verbs");
	return object;
}

static struct end open_end(const char *name, uint32_t psn)
{
	struct ibv_device **device = made(ibv_get_device_list(NULL));
	while (strcmp(ibv_get_device_name(made(*device)), name))
		device++;
	struct ibv_context *context = made(ibv_open_device(*device));
	struct end end = {.pd = made(ibv_alloc_pd(context)), .cq = made(ibv_create_cq(context, MESSAGES, NULL, NULL, 0)), .psn = psn};
	end.mr = made(ibv_reg_mr(end.pd, made(calloc(1, 64)), 64, ACCESS));
	ibv_query_gid(context, 1, IPV4_GID_INDEX, &end.gid);
	return end;
}

static struct ibv_qp *create(struct end *end)
{
	struct ibv_qp_init_attr attr = {.qp_type = IBV_QPT_RC, .send_cq = end->cq, .recv_cq = end->cq, .sq_sig_all = 1, .cap = {MESSAGES, 1, 1, 1, 0}};
	return made(ibv_create_qp(end->pd, &attr));
}

static void connect_to(struct end *own, struct end *peer)
{
	struct ibv_qp_attr attr = {
		.port_num = 1, .qp_access_flags = ACCESS, .path_mtu = IBV_MTU_2048, .dest_qp_num = peer->qp->qp_num,
		.sq_psn = own->psn, .rq_psn = peer->psn, .timeout = 22, .retry_cnt = 5, .rnr_retry = 0,
		.ah_attr = {.port_num = 1, .is_global = 1, .grh = {.dgid = peer->gid, .sgid_index = IPV4_GID_INDEX, .hop_limit = 64, .traffic_class = 104}},
	};
	static const int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS,
		[IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY,
	};
	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		if (ibv_modify_qp(own->qp, &attr, IBV_QP_STATE | masks[attr.qp_state]))
			errx(1, "cannot connect");
	// The kernel refuses this step, so it must not be in the journal.
	attr.qp_state = IBV_QPS_RTR;
	attr.dest_qp_num++;
	if (!ibv_modify_qp(own->qp, &attr, IBV_QP_STATE | masks[IBV_QPS_RTR]))
		errx(1, "went back to RTR");
}

static void job(void)
{
	// Only the low 24 bits of a PSN count.
	struct end a = open_end("rxe0", 0), b = open_end("rxe1", 0xff000777);
	struct timespec end;

	clock_gettime(CLOCK_MONOTONIC, &end);
	end.tv_nsec += 50000000;
	end.tv_sec += end.tv_nsec / 1000000000;
	end.tv_nsec %= 1000000000;
	a.qp = create(&a);
	b.qp = create(&b);
	connect_to(&b, &a);
	connect_to(&a, &b);
	struct ibv_sge data = {.addr = (uintptr_t)a.mr->addr, .length = 64, .lkey = a.mr->lkey};
	struct ibv_send_wr *refused, write = {.opcode = IBV_WR_RDMA_WRITE, .sg_list = &data, .num_sge = 1, .wr.rdma = {(uintptr_t)b.mr->addr, b.mr->rkey}};
	for (int i = 0; i < MESSAGES; i++) {
		struct ibv_wc done;
		if (ibv_post_send(a.qp, &write, &refused))
			errx(1, "cannot post");
		while (!ibv_poll_cq(a.cq, 1, &done))
			usleep(500);
		if (done.status)
			errx(1, "%s", ibv_wc_status_str(done.status));
	}
	clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	if (!strcmp(argv[1], "job")) {
		prctl(PR_SET_NAME, argv[2]);
		job();
		return 0;
	}
	struct end end = open_end("rxe0", 0);
	for (int i = atoi(argv[2]); i > 0; i--)
		if (ibv_destroy_qp(create(&end)))
			errx(1, "cannot destroy a QP");
	return 0;
}
