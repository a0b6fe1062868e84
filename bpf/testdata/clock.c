// Reads "stamp now" pairs, and prints the time that each frame is given.
#include <stdio.h>

#include "../src/clock.h"

int main(void)
{
	struct nic_clock clock = {0};
	unsigned long long stamp, now;

	while (scanf("%llu %llu", &stamp, &now) == 2)
		printf("%llu\n", from_nic_time(&clock, stamp, now));
	return 0;
}
