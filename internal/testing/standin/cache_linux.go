package standin

import (
	"slices"
	"strings"
	"time"
)

// cacheLifespan is the kernel's 10 ms, in the ticks of Debian's kernel.
const cacheLifespan = 12 * time.Millisecond

// counterCache is the kernel's cache of one hw_counters folder. It also tells which commands a fast enough program
// would have saved. For that it goes by the order of the readings, and not by their times: a round ends when a file is
// read again, and needs the cache filled once.
type counterCache struct {
	filled time.Time
	// round has the files of this round, and sinceFill those that were read after the file that fills the cache.
	round, sinceFill []string
	everFilled       bool
	// fill is what that file's last reading cost, until a round begins with it.
	fill Commands
}

func (c *counterCache) countRead(name string, sets int, commands Commands) {
	// rdma_counter_get_hwstat_value adds in the sets that are bound to QPs, and has no cache.
	cost := Commands{ForCounterSets: sets}
	expired := time.Since(c.filled) > cacheLifespan
	if expired {
		cost[ForHWCounters] = hwCountersCost
	}
	// Only for its first counter does mlx5 say that it returned them all, and only then are they cached.
	if strings.TrimPrefix(name, "vport_") == "rx_write_requests" {
		if expired {
			c.filled = time.Now()
		}
		commands[ForSlowRounds] += cost.Total()
		c.fill, c.sinceFill, c.everFilled = cost, nil, true
		return
	}
	if len(c.round) == 0 || slices.Contains(c.round, name) {
		for purpose, n := range c.fill {
			commands[purpose] += n
			commands[ForSlowRounds] -= n
		}
		c.round, c.fill = nil, nil
	}
	commands[ForCounterSets] += sets
	if !c.everFilled || slices.Contains(c.sinceFill, name) {
		commands[ForHWCounters] += cost[ForHWCounters]
	} else {
		commands[ForSlowRounds] += cost[ForHWCounters]
		c.sinceFill = append(c.sinceFill, name)
	}
	c.round = append(c.round, name)
}
