// A mock of NVIDIA's ibdump. It has no adapter, and plays the frames of a script instead. What another program can see of
// it follows ibdump.c of github.com/Mellanox/ibdump: the flags, the messages, the signals, the order of attaching and
// writing, the times, and that the pcap header stays in stdio's buffer until the first frame.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

static volatile sig_atomic_t stopping;

static void stop(int signal)
{
	(void)signal;
	stopping = 1;
}

static int has(const char *file) { return access(file, F_OK) == 0; }

static void note(const char *event)
{
	int log = open("log", O_WRONLY | O_APPEND | O_CREAT, 0600);
	dprintf(log, "%d %s\n", getpid(), event);
	close(log);
}

// Register access knows a device only by a driver's own name or a PCI address, and needs all of its configuration space.
static const char *why_no_registers(const char *name)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[2];
	unsigned n[4];
	if (sscanf(name, "mlx5_%x", n) != 1 && sscanf(name, "mlx4_%x", n) != 1 && sscanf(name, "%x:%x:%x.%x", n, n + 1, n + 2, n + 3) != 4)
		return "Invalid argument";
	if (syscall(SYS_capget, &header, sets) != 0 || !(sets[0].effective & 1u << CAP_SYS_ADMIN) || has("no-registers"))
		return "Permission denied";
	return NULL;
}

static int put_frame(const void *frame, uint32_t length)
{
	struct timeval now;
	gettimeofday(&now, NULL);
	struct {
		uint32_t seconds, microseconds, captured, length;
		uint64_t erf_time;
		uint8_t type, flags;
		uint16_t record_length, lost, wire_length;
	} header = {now.tv_sec, now.tv_usec, length + 16, length + 16, ((uint64_t)now.tv_sec << 32) + (uint64_t)now.tv_usec * 4295,
		    21, 4, htons(length + 16), 0, htons(length)};
	int written = fwrite(&header, sizeof header, 1, stdout) == 1 && fwrite(frame, length, 1, stdout) == 1;
	fflush(stdout);
	return written;
}

// A script's record is a pause in microseconds, a length, and the frame.
static int play(uint64_t *frames, uint64_t *bytes)
{
	static char frame[8192];
	uint32_t record[2];
	FILE *script = fopen("playing", "rb");
	while (!stopping && fread(record, sizeof record, 1, script) == 1 && fread(frame, record[1], 1, script) == 1) {
		if (record[0] != 0)
			usleep(record[0]);
		if (!put_frame(frame, record[1])) {
			perror("-E- Failed writing to file");
			return 0;
		}
		++*frames;
		*bytes += record[1];
	}
	fclose(script);
	note("played");
	return 1;
}

int main(int argc, char **argv)
{
	const char *device = "mlx5_0", *registers = NULL, *output = "sniffer.pcap";
	char started[512] = "started";
	for (int i = 1; i < argc; i++)
		snprintf(started + strlen(started), sizeof started - strlen(started), " %s", argv[i]);
	for (int flag; (flag = getopt(argc, argv, "d:i:b:m:w:s")) != -1;) {
		if (flag == '?')
			return 1;
		device = flag == 'd' ? optarg : device;
		registers = flag == 'm' ? optarg : registers;
		output = flag == 'w' ? optarg : output;
	}
	if (optind < argc || strcmp(output, "-") != 0 || chdir(getenv("MOCK_IBDUMP")) != 0)
		return 1;
	note(started);
	int signals[] = {SIGINT, SIGPIPE, SIGTERM, SIGHUP};
	for (int i = 0; i < 4; i++)
		signal(signals[i], has("deaf") ? SIG_IGN : stop);

	registers = registers ? registers : device;
	const char *why = why_no_registers(registers);
	if (why) {
		fprintf(stderr, "-E- Failed to open mst device %s: %s\n-E- failed to create resources\n", registers, why);
		return 1;
	}
	if (has("odd-firmware"))
		fprintf(stderr, "-W- Bad device firmware version format (\033[2J) - skipping check\n");
	note("attached");
	uint32_t header[] = {0xa1b2c3d4, 2 | 4 << 16, 0, 0, 0xffff, 197};
	fwrite(header, sizeof header, 1, stdout);

	uint64_t frames = 0, bytes = 0;
	int sound = 1;
	while (sound && !stopping) {
		if (unlink("bad-completion") == 0) {
			fprintf(stderr, "\n-E- got bad completion with status: 0x5, vendor syndrome: 0xf9\n");
			sound = 0;
		} else if (rename("script", "playing") == 0) {
			sound = play(&frames, &bytes);
		} else {
			usleep(5000); // The real one spins.
		}
	}
	if (sound)
		fprintf(stderr, "\nCaptured:  %8" PRIu64 " packets, %8" PRIu64 " bytes\n", frames, bytes);
	else
		fprintf(stderr, "-E- poll completion failed\n");
	usleep(100000); // Two firmware commands take a while.
	if (has("stuck-sniffer"))
		fprintf(stderr, "Failed to set port sniffer1: Timed out\n-E- Failed to clear ethernet sniffer mode\n");
	else
		note("detached");
	return !sound;
}
