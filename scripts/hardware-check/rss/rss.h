#include <stdint.h>

enum { RSS_QUEUES = 4, RSS_SLOTS = 4096, RSS_SLOT_SIZE = 2048 };

struct rss;

// rss_open returns the call that failed and sets errno, or returns NULL. Either way, rss_close must follow.
const char *rss_open(struct rss **made, const char *device, int port);
// rss_next returns a frame that a queue has received, or NULL.
const uint8_t *rss_next(struct rss *r, int queue, uint32_t *length);
void rss_close(struct rss *r);
