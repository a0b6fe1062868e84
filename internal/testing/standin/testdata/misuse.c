// Breaks one rule after another, and exits with objects alive.
#include <infiniband/verbs.h>

int main(void)
{
	static char memory[4096];
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_mr *mr = ibv_reg_mr(pd, memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE);
	struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
	struct ibv_cq_ex *ex = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = 1, .channel = channel});
	struct ibv_cq *cq = ibv_cq_ex_to_cq(ex);
	struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RAW_PACKET, .cap = {.max_recv_wr = 32769, .max_recv_sge = 1}};
	ibv_create_qp(pd, &init);
	init.cap.max_recv_wr = 2;
	struct ibv_qp *qp = ibv_create_qp(pd, &init);

	struct ibv_sge sge = {(uintptr_t)memory, sizeof memory + 1, mr->lkey + 1};
	struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *bad;
	ibv_post_recv(qp, &wr, &bad);
	ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, IBV_QP_STATE);
	ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT}, IBV_QP_STATE);
	ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .port_num = 1}, IBV_QP_STATE | IBV_QP_PORT);
	struct ibv_flow_attr attr = {.type = IBV_FLOW_ATTR_SNIFFER, .port = 1};
	ibv_create_flow(qp, &attr);
	attr.size = sizeof attr;
	struct ibv_flow *flow = ibv_create_flow(qp, &attr);
	ibv_post_recv(qp, &wr, &bad);
	sge.lkey--;
	ibv_post_recv(qp, &wr, &bad);
	sge.length--;
	for (int i = 0; i < 3; i++)
		ibv_post_recv(qp, &wr, &bad);
	ibv_end_poll(ex);
	ibv_dereg_mr(mr);
	ibv_destroy_qp(qp);

	void *user;
	ibv_req_notify_cq(cq, 0);
	ibv_modify_qp(qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
	ibv_get_cq_event(channel, &cq, &user);
	ibv_destroy_flow(flow);
	ibv_destroy_qp(qp);
	ibv_destroy_cq(cq);
	ibv_close_device(context);
	return 0;
}
