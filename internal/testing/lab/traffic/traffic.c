// Traffic on reliable connections between two RDMA devices, set up without the connection manager.
// traffic_linux.go gives the settings as NAME=VALUE arguments, and then one command a line. The QPs last until stdin ends.
//
//   run N     bring each QP to its Nth message
//   break     have the responder move its QPs to the error state
//   kill      kill the responder
//
// It reads one report a line:
//
//   qp REQUESTER RESPONDER PSN    for each connection
//   ready PID                     the responder's
//   failed QP MESSAGE TEXT        the first failure on each QP
//   done COMPLETED                after each command
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_QPS = 256, READS_AT_ONCE = 16, GIDS_SEARCHED = 16 };
enum { ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC };

// What one end tells the other.
struct card {
	uint64_t address;
	uint32_t rkey, qpns[MAX_QPS];
};

static char **arguments;
static struct card own, peer;
static struct ibv_cq *cq;
static struct ibv_qp *qps[MAX_QPS];
static struct ibv_sge buffer;
static int qp_count, gid_index, succeeded;
// The settings in which the ends may differ start with this.
static const char *side;

static const char *text(const char *name)
{
	for (char **argument = arguments; *argument; argument++) {
		char *rest = *argument + strcspn(*argument, "=");
		if (*rest && (size_t)(rest - *argument) == strlen(name) && !memcmp(*argument, name, strlen(name)))
			return rest + 1;
	}
	errx(2, "%s= is missing", name);
}

static int number(const char *name) { return atoi(text(name)); }

static const char *own_text(const char *name)
{
	char full[64];
	snprintf(full, sizeof full, "%s_%s", side, name);
	return text(full);
}

static int own_number(const char *name) { return atoi(own_text(name)); }

static void *made(void *object, const char *what)
{
	if (!object)
		err(1, "%s", what);
	return object;
}

static void succeed(int status, const char *what)
{
	if (status)
		errx(1, "%s: %s", what, strerror(abs(status)));
}

static uint32_t first_psn(int qp) { return (own_number("psn") + qp * number("psn_step")) & 0xffffff; }

static union ibv_gid gid_of(const char *address)
{
	union ibv_gid gid = {.raw = {[10] = 0xff, 0xff}};
	if (inet_pton(AF_INET, address, gid.raw + 12) != 1 && inet_pton(AF_INET6, address, gid.raw) != 1)
		errx(2, "%s is no address", address);
	return gid;
}

// The kernel fills the table some time after a netdev has gained an address.
static int index_of(struct ibv_context *context, const char *address)
{
	union ibv_gid wanted = gid_of(address), gid;
	for (int round = 0; round < 1000; round++, usleep(10000))
		for (int i = 0; i < GIDS_SEARCHED; i++)
			if (!ibv_query_gid(context, 1, i, &gid) && !memcmp(&gid, &wanted, sizeof gid))
				return i;
	errx(1, "the device has no GID for %s", address);
}

static void create_qps(int sends, int receives)
{
	prctl(PR_SET_NAME, own_text("name"));
	const char *device = own_text("device");
	struct ibv_context *context = NULL;
	for (struct ibv_device **d = made(ibv_get_device_list(NULL), "list devices"); *d; d++)
		if (!strcmp(ibv_get_device_name(*d), device))
			context = ibv_open_device(*d);
	struct ibv_pd *pd = made(ibv_alloc_pd(made(context, device)), "allocate a PD");
	size_t size = number("size");
	struct ibv_mr *mr = made(ibv_reg_mr(pd, made(calloc(1, size), "allocate"), size, ACCESS), "register memory");
	buffer = (struct ibv_sge){.addr = (uintptr_t)mr->addr, .length = size, .lkey = mr->lkey};
	own.address = buffer.addr;
	own.rkey = mr->rkey;
	gid_index = index_of(context, own_text("address"));
	cq = made(ibv_create_cq(context, qp_count * (sends + receives), NULL, NULL, 0), "create a CQ");
	for (int i = -own_number("skipped_qpns"); i < qp_count; i++) {
		struct ibv_qp_init_attr wanted = {
			.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .sq_sig_all = 1,
			.cap = {.max_send_wr = sends, .max_recv_wr = receives, .max_send_sge = 1, .max_recv_sge = 1},
		};
		struct ibv_qp *qp = made(ibv_create_qp(pd, &wanted), "create a QP");
		if (i < 0) {
			succeed(ibv_destroy_qp(qp), "destroy a QP");
			continue;
		}
		qps[i] = qp;
		own.qpns[i] = qp->qp_num;
	}
}

// Each end waits here for the other.
static void swap_cards(int channel)
{
	if (send(channel, &own, sizeof own, 0) != sizeof own || recv(channel, &peer, sizeof peer, MSG_WAITALL) != sizeof peer)
		errx(1, "the other end has gone");
}

static void connect_qps(void)
{
	for (int i = 0; i < qp_count; i++) {
		struct ibv_qp_attr attr = {
			.port_num = 1, .qp_access_flags = ACCESS, .path_mtu = own_number("mtu"), .dest_qp_num = peer.qpns[i],
			.rq_psn = first_psn(i), .sq_psn = first_psn(i),
			.max_dest_rd_atomic = READS_AT_ONCE, .max_rd_atomic = READS_AT_ONCE,
			.min_rnr_timer = number("rnr_timer"), .rnr_retry = number("rnr_retries"),
			.timeout = number("timeout"), .retry_cnt = number("retries"),
			.ah_attr = {.port_num = 1, .is_global = 1, .grh = {.dgid = gid_of(own_text("peer")), .sgid_index = gid_index, .hop_limit = 64}},
		};
		static const struct { enum ibv_qp_state state; int mask; } steps[] = {
			{IBV_QPS_INIT, IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS},
			{IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
			{IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY},
		};
		for (size_t s = 0; s < (own_number("stays_in_init") ? 1 : sizeof steps / sizeof *steps); s++) {
			attr.qp_state = steps[s].state;
			succeed(ibv_modify_qp(qps[i], &attr, IBV_QP_STATE | steps[s].mask), "connect a QP");
		}
	}
}

static void respond(int channel)
{
	int receives = number("receives");
	side = "responder";
	create_qps(1, receives + 1);
	swap_cards(channel);
	connect_qps();
	struct ibv_recv_wr request = {.sg_list = &buffer, .num_sge = 1}, *refused;
	for (int i = 0; i < qp_count * receives; i++)
		succeed(ibv_post_recv(qps[i % qp_count], &request, &refused), "post a receive");
	swap_cards(channel);
	for (char order; recv(channel, &order, 1, 0) == 1; swap_cards(channel))
		for (int i = 0; i < qp_count; i++)
			succeed(ibv_modify_qp(qps[i], &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE), "break a QP");
}

static void post(int qp, int message)
{
	struct ibv_send_wr *refused, request = {
		.wr_id = (uint64_t)message * MAX_QPS + qp, .opcode = number("opcode"), .sg_list = &buffer, .num_sge = 1,
		.wr.rdma = {.remote_addr = peer.address, .rkey = message == number("bad_key_at") ? 0xbadbad : peer.rkey},
	};
	if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		request.wr.atomic.rkey = request.wr.rdma.rkey;
		request.wr.atomic.compare_add = 1;
	}
	succeed(ibv_post_send(qps[qp], &request, &refused), "post a message");
}

// Brings every QP to the given message, or to its failure.
static void run_to(int limit)
{
	static struct { int posted, finished, failed; } state[MAX_QPS];
	for (int depth = number("depth"), rest = number("rest_us");;) {
		int outstanding = 0;
		for (int i = 0; i < qp_count; i++) {
			while (!state[i].failed && state[i].posted < limit && state[i].posted - state[i].finished < depth)
				post(i, state[i].posted++);
			outstanding += state[i].posted - state[i].finished;
		}
		if (!outstanding)
			return;
		struct ibv_wc completions[64];
		int count = ibv_poll_cq(cq, 64, completions);
		if (count < 0)
			errx(1, "cannot poll the CQ");
		if (!count)
			usleep(500); // Soft-RoCE needs the processor
		else if (rest)
			usleep(rest);
		for (struct ibv_wc *c = completions; c < completions + count; c++) {
			int qp = c->wr_id % MAX_QPS;
			state[qp].finished++;
			if (c->status == IBV_WC_SUCCESS)
				succeeded++;
			else if (!state[qp].failed++)
				printf("failed %d %d %s\n", qp, (int)(c->wr_id / MAX_QPS), ibv_wc_status_str(c->status));
		}
	}
}

static void request(int channel, pid_t responder)
{
	side = "requester";
	create_qps(number("depth"), 1);
	swap_cards(channel);
	connect_qps();
	swap_cards(channel);
	for (int i = 0; i < qp_count; i++)
		printf("qp %u %u %u\n", own.qpns[i], peer.qpns[i], first_psn(i));
	printf("ready %d\n", responder);
	for (char command[32]; fgets(command, sizeof command, stdin); printf("done %d\n", succeeded)) {
		int limit;
		if (sscanf(command, "run %d", &limit) == 1) {
			run_to(limit);
		} else if (!strcmp(command, "break\n")) {
			send(channel, "", 1, 0);
			swap_cards(channel);
		} else if (strcmp(command, "kill\n")) {
			errx(2, "unknown command %s", command);
		} else if (kill(responder, SIGKILL) || wait(NULL) < 0) {
			err(1, "kill the responder");
		}
	}
}

int main(int argc, char **argv)
{
	arguments = argv + (argc > 0);
	qp_count = number("qps");
	if (qp_count < 1 || qp_count > MAX_QPS)
		errx(2, "qps must be from 1 to %d", MAX_QPS);
	setlinebuf(stdout);
	int channel[2];
	pid_t responder;
	if (socketpair(AF_UNIX, SOCK_STREAM, 0, channel) || (responder = fork()) < 0)
		err(1, "start the responder");
	close(channel[responder == 0]);
	if (responder == 0) {
		respond(channel[0]);
		return 0;
	}
	request(channel[1], responder);
	close(channel[1]);
	wait(NULL);
	return 0;
}
