// The configuration, the journal, injected failures and the clocks.
#include "standin.h"
#include <linux/capability.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

pthread_mutex_t big_lock = PTHREAD_MUTEX_INITIALIZER;
struct device devices[MAX_DEVICES];
int device_count;

static const char *dir;
static int journal_fd, failure_count;
static int64_t loaded_at;
static struct { char name[64]; int error; long nth; } failures[64];

static void die(const char *what)
{
	fprintf(stderr, "stand-in libibverbs: %s: %m\n", what);
	_exit(99);
}

void journal(const char *format, ...)
{
	char line[512];
	va_list args;
	va_start(args, format);
	int n = vsnprintf(line, sizeof line - 1, format, args);
	va_end(args);
	if (n > (int)sizeof line - 2)
		n = sizeof line - 2;
	line[n++] = '\n';
	if (write(journal_fd, line, n) != n)
		die("journal");
}

int violation(int error, const char *format, ...)
{
	static atomic_int count;
	char text[400];
	va_list args;
	va_start(args, format);
	vsnprintf(text, sizeof text, format, args);
	va_end(args);
	if (count++ < 100)
		journal("violation %s", text);
	return error;
}

int count_call(struct call *call)
{
	if (call->count++ == 0) {
		journal("call %s", call->name);
		for (int i = 0; i < failure_count; i++)
			if (!strcmp(failures[i].name, call->name)) {
				call->error = failures[i].error;
				call->nth = failures[i].nth;
			}
	}
	return !call->nth || call->nth == call->count ? call->error : 0;
}

int64_t now_ns(clockid_t clock)
{
	struct timespec t;
	clock_gettime(clock, &t);
	return t.tv_sec * 1000000000LL + t.tv_nsec;
}

uint64_t cycles_now(const struct device *d)
{
	if (!d->clock_khz)
		return 0;
	long double elapsed = now_ns(CLOCK_MONOTONIC) - loaded_at;
	uint64_t cycles = d->clock_start + (uint64_t)(elapsed * d->clock_khz / 1e6L * (1 + d->clock_ppm / 1e6L));
	return cycles & (~0ULL >> (64 - d->clock_bits));
}

bool capable(int capability)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
	struct __user_cap_data_struct data[2];
	return !syscall(SYS_capget, &header, data) && data[0].effective >> capability & 1;
}

static void *map_file(const struct port *p, const char *suffix, size_t *size)
{
	char path[4096];
	struct stat st;
	snprintf(path, sizeof path, "%s/%s.%d.%s", dir, p->device->ibv.name, p->number, suffix);
	int fd = open(path, O_RDWR | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &st))
		die(path);
	*size = st.st_size;
	void *data = *size ? mmap(NULL, *size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) : NULL;
	if (data == MAP_FAILED)
		die(path);
	close(fd);
	return data;
}

static void load_frames(struct port *p)
{
	size_t size;
	p->progress = map_file(p, "progress", &size);
	const uint8_t *data = map_file(p, "frames", &size);
	p->frames = calloc(p->frame_count + p->occasional_count + 1, sizeof *p->frames);
	for (struct frame *f = p->frames; f < p->frames + p->frame_count + p->occasional_count; f++) {
		memcpy(&f->length, data, 4);
		f->data = data + 4;
		data += 4 + f->length;
	}
}

static bool read_device(const char *line)
{
	struct device *d = &devices[device_count];
	if (device_count == MAX_DEVICES ||
	    sscanf(line, "device %63s %63s %d %d %llu %llu %d %d %d %d", d->ibv.name, d->ibv.dev_name, &d->max_qp_wr,
		   &d->has_flows, &d->clock_khz, &d->clock_start, &d->clock_bits, &d->clock_ppm, &d->max_sge, &d->null_region) != 10)
		return false;
	d->ibv.node_type = IBV_NODE_CA;
	d->ibv.transport_type = IBV_TRANSPORT_IB;
	strcat(strcpy(d->ibv.ibdev_path, "/sys/class/infiniband/"), d->ibv.name);
	strcat(strcpy(d->ibv.dev_path, "/sys/class/infiniband_verbs/"), d->ibv.dev_name);
	device_count++;
	return true;
}

static bool read_port(const char *line)
{
	struct port p = {0};
	if (sscanf(line, "port %d %d %d %d %d %zu %lld %lld %lld %d %d %d %zu %d", &p.infiniband, &p.up, &p.lid, &p.mtu,
		   &p.flow_errno, &p.frame_count, &p.total, &p.interval, &p.latency, &p.lossless, &p.flood,
		   &p.paced, &p.occasional_count, &p.psn_step) != 14)
		return false;
	p.device = &devices[device_count - 1];
	if (p.device->port_count == MAX_PORTS)
		return false;
	p.number = ++p.device->port_count;
	load_frames(&p);
	p.device->ports[p.number - 1] = p;
	return true;
}

static bool read_event(const char *line)
{
	long long after;
	int kind;
	if (sscanf(line, "event %lld %d", &after, &kind) != 2)
		return false;
	struct device *d = &devices[device_count - 1];
	struct port *p = &d->ports[d->port_count - 1];
	if (p->event_count == MAX_EVENTS)
		return false;
	p->events[p->event_count].after = after;
	p->events[p->event_count++].kind = kind;
	return true;
}

static bool read_failure(const char *line)
{
	int i = failure_count;
	return i < 64 && sscanf(line, "fail %63s %d %ld", failures[i].name, &failures[i].error, &failures[i].nth) == 3 &&
	       ++failure_count;
}

__attribute__((constructor)) static void load(void)
{
	char line[4096];
	if (!(dir = getenv("STANDIN_DIR")))
		die("STANDIN_DIR is not set");
	loaded_at = now_ns(CLOCK_MONOTONIC);
	snprintf(line, sizeof line, "%s/journal", dir);
	if ((journal_fd = open(line, O_WRONLY | O_APPEND | O_CLOEXEC)) < 0)
		die(line);
	snprintf(line, sizeof line, "%s/config", dir);
	FILE *config = fopen(line, "re");
	if (!config)
		die(line);
	while (fgets(line, sizeof line, config))
		if (!read_device(line) && !read_port(line) && !read_event(line) && !read_failure(line))
			die(line);
	fclose(config);
}
