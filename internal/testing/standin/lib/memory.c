// Protection domains and memory regions.
#include "standin.h"
#include <linux/capability.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>

static size_t pinned;

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	ENTER("ibv_alloc_pd");
	if (refusal || context_of(context)->dead)
		return fail(refusal ?: EIO);
	struct pd *pd = calloc(1, sizeof *pd);
	pd->ibv.context = context;
	context_of(context)->children++;
	journal("made PD");
	return &pd->ibv;
}

int ibv_dealloc_pd(struct ibv_pd *ibv)
{
	ENTER("ibv_dealloc_pd");
	struct pd *pd = (struct pd *)ibv;
	if (refusal)
		return refusal;
	if (pd->qps || pd->regions)
		return violation(EBUSY, "ibv_dealloc_pd: a QP or an MR still uses it");
	context_of(ibv->context)->children--;
	free(pd);
	journal("freed PD");
	return 0;
}

static int memlock_error(size_t length)
{
	struct rlimit limit;
	if (capable(CAP_IPC_LOCK) || getrlimit(RLIMIT_MEMLOCK, &limit))
		return 0;
	return !limit.rlim_cur ? EPERM : pinned + length > limit.rlim_cur ? ENOMEM : 0;
}

static bool mapped(void *address, size_t length)
{
	uintptr_t offset = (uintptr_t)address % getpagesize();
	return !msync((char *)address - offset, length + offset, MS_ASYNC);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *ibv, void *address, size_t length, uint64_t iova, unsigned access)
{
	static uint32_t last_key = 0x1700;
	ENTER("ibv_reg_mr");
	struct pd *pd = (struct pd *)ibv;
	if (refusal || context_of(ibv->context)->dead || (refusal = memlock_error(length)))
		return fail(refusal ?: EIO);
	if (!length || !mapped(address, length) || iova != (uintptr_t)address)
		return fail(violation(EFAULT, "ibv_reg_mr: %zu bytes at %p are not mapped", length, address));
	if (access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC))
		violation(0, "ibv_reg_mr: a capture buffer is open to remote access");
	struct mr *mr = calloc(1, sizeof *mr);
	mr->ibv = (struct ibv_mr){.context = ibv->context, .pd = ibv, .addr = address, .length = length, .lkey = ++last_key};
	mr->access = access;
	mr->next = pd->regions;
	pd->regions = mr;
	pinned += length;
	journal("made MR");
	// Pinning allocates the pages, near the CPUs that the thread may use.
	cpu_set_t cpus;
	if (!sched_getaffinity(0, sizeof cpus, &cpus))
		journal("pinned %zu %d", length, CPU_COUNT(&cpus));
	return &mr->ibv;
}

// As in mlx5's provider, this is the firmware's one key for all addresses, and asks nothing of the kernel.
struct ibv_mr *alloc_null_mr(struct ibv_pd *ibv)
{
	ENTER("ibv_alloc_null_mr");
	struct pd *pd = (struct pd *)ibv;
	if (refusal || context_of(ibv->context)->device->null_region == NULL_REFUSED)
		return fail(refusal ?: EOPNOTSUPP);
	struct mr *mr = calloc(1, sizeof *mr);
	*mr = (struct mr){{.context = ibv->context, .pd = ibv, .length = SIZE_MAX, .lkey = 0x700}, pd->regions, IBV_ACCESS_LOCAL_WRITE, true};
	pd->regions = mr;
	journal("made MR");
	return &mr->ibv;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, address, length, (uintptr_t)address, access);
}

int ibv_dereg_mr(struct ibv_mr *ibv)
{
	ENTER("ibv_dereg_mr");
	struct mr *mr = (struct mr *)ibv, **link = &((struct pd *)ibv->pd)->regions;
	if (refusal)
		return refusal;
	if (mr->posted)
		return violation(EBUSY, "ibv_dereg_mr: %ld of its buffers are still posted", mr->posted);
	if (!mr->null && !mapped(ibv->addr, ibv->length))
		violation(0, "ibv_dereg_mr: its memory was unmapped first");
	while (*link != mr)
		link = &(*link)->next;
	*link = mr->next;
	pinned -= mr->null ? 0 : ibv->length;
	free(mr);
	journal("freed MR");
	return 0;
}
