// Usage: udsend DEVICE FROM_GID TO_GID QPN
// For each line "FIRST COUNT LENGTH" of input, sends COUNT datagrams and prints a line.
// Datagram n has LENGTH + n % 200 bytes: n in 4 big-endian bytes, then byte i is n + i.
#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MUST(condition) \
	if (!(condition)) { \
		perror(#condition); \
		return 1; \
	}

int main(int argc, char **argv)
{
	static uint8_t data[1024];
	MUST(argc == 5);
	struct ibv_device **device = ibv_get_device_list(NULL);
	while (device && *device && strcmp(ibv_get_device_name(*device), argv[1]))
		device++;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_ah *ah;
	MUST(device && *device && (context = ibv_open_device(*device)));
	MUST(pd = ibv_alloc_pd(context));
	MUST(mr = ibv_reg_mr(pd, data, sizeof data, 0));
	MUST(cq = ibv_create_cq(context, 4, NULL, NULL, 0));
	struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_UD, .send_cq = cq, .recv_cq = cq, .sq_sig_all = 1, .cap = {4, 1, 1, 1}};
	MUST(qp = ibv_create_qp(pd, &init));
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1};
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
	struct ibv_ah_attr peer = {.is_global = 1, .port_num = 1, .grh = {.hop_limit = 8}};
	MUST(inet_pton(AF_INET6, argv[3], peer.grh.dgid.raw) == 1);
	union ibv_gid from, entry;
	MUST(inet_pton(AF_INET6, argv[2], from.raw) == 1);
	while (ibv_query_gid(context, 1, peer.grh.sgid_index, &entry) || memcmp(&entry, &from, sizeof from))
		MUST(++peer.grh.sgid_index);
	MUST(ah = ibv_create_ah(pd, &peer));

	unsigned first, count, length;
	while (scanf("%u %u %u", &first, &count, &length) == 3) {
		for (unsigned n = first; n < first + count; n++) {
			struct ibv_sge sge = {(uintptr_t)data, length + n % 200, mr->lkey};
			MUST(sge.length <= sizeof data);
			for (unsigned i = 0; i < sge.length; i++)
				data[i] = i < 4 ? n >> (24 - 8 * i) : n + i;
			struct ibv_send_wr *refused, send = {
				.opcode = IBV_WR_SEND, .sg_list = &sge, .num_sge = 1,
				.wr.ud = {.ah = ah, .remote_qpn = atoi(argv[4]), .remote_qkey = 0x12345},
			};
			MUST(!ibv_post_send(qp, &send, &refused));
			struct ibv_wc wc;
			int done;
			while (!(done = ibv_poll_cq(cq, 1, &wc)))
				;
			MUST(done == 1 && wc.status == IBV_WC_SUCCESS);
		}
		puts("sent");
		fflush(stdout);
	}
	return 0;
}
