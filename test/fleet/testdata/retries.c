// Preloaded into the applications, most of which have no option for either setting.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>

enum {
	RETRIES = 6,  // They ask for 7. A NIC gives up after those, but Soft-RoCE takes 7 to mean for ever.
	TIMEOUT = 17, // About half a second. Under emulation, a shorter one may pass with nothing lost.
};

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	// RTLD_NEXT would miss the library in UCX, which loads it privately.
	__typeof__(ibv_modify_qp) *real = dlvsym(dlopen("libibverbs.so.1", RTLD_LAZY), "ibv_modify_qp", "IBVERBS_1.1");
	if (mask & IBV_QP_RETRY_CNT)
		attr->retry_cnt = RETRIES;
	if (mask & IBV_QP_TIMEOUT)
		attr->timeout = TIMEOUT;
	return real(qp, attr, mask);
}
