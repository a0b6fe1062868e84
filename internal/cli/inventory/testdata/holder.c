// Holds QPs on a device until its input ends: many made by the main thread, a UC one made by a thread that lives on,
// and a UD one made by a thread that has ended.
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static struct ibv_pd *pd;
static struct ibv_cq *cq;
static pthread_barrier_t made;

static void make_qp(enum ibv_qp_type type)
{
	struct ibv_qp_init_attr attr = {.send_cq = cq, .recv_cq = cq, .qp_type = type, .cap = {1, 1, 1, 1, 0}};
	if (!ibv_create_qp(pd, &attr)) {
		perror("ibv_create_qp");
		exit(1);
	}
}

static void *live_on(void *unused)
{
	prctl(PR_SET_NAME, "worker");
	make_qp(IBV_QPT_UC);
	pthread_barrier_wait(&made);
	pause();
	return unused;
}

static void *end_soon(void *unused)
{
	make_qp(IBV_QPT_UD);
	return unused;
}

// holder DEVICE COUNT NAME
int main(int argc, char **argv)
{
	struct ibv_device **device = ibv_get_device_list(NULL);
	pthread_t thread;

	if (argc != 4 || !device)
		return 2;
	while (*device && strcmp(ibv_get_device_name(*device), argv[1]))
		device++;
	struct ibv_context *context = *device ? ibv_open_device(*device) : NULL;
	if (!context || !(pd = ibv_alloc_pd(context)) || !(cq = ibv_create_cq(context, 1, NULL, NULL, 0)))
		return 1;
	prctl(PR_SET_NAME, argv[3]);
	pthread_create(&thread, NULL, end_soon, NULL);
	pthread_join(thread, NULL);
	pthread_barrier_init(&made, NULL, 2);
	pthread_create(&thread, NULL, live_on, NULL);
	pthread_barrier_wait(&made);
	for (int i = atoi(argv[2]); i > 0; i--)
		make_qp(IBV_QPT_RC);
	puts("ready");
	fflush(stdout);
	getchar();
	return 0;
}
