#include <stdint.h>

// length is 0 if there was no frame.
struct loop_frame {
	uint32_t slot, length;
};

// Sniffs port 1 of the first device until the process ends. Returns the buffers, or NULL.
void *loop_open(uint32_t slots, uint32_t size);
struct loop_frame loop_poll(void);
int loop_repost(uint32_t slot);
int loop_run(int frames);
