package joblog

import (
	"strings"
	"time"
)

// A prefix is what launchers, loggers and the program itself put before a message.
type prefix struct {
	// task is a launcher's label for the process.
	task   string
	host   string
	pid    int
	stamp  stamp
	uptime time.Duration
	// length is how much of the line the launchers' labels take.
	length int
}

var (
	// labels match at the start of a line, several in a row.
	labels = patterns(
		`^ *(?P<task>\d{1,7}): `, // srun -l
		`^\[(?P<task>\d+,\d+)\](?:\[(?P<host>`+hostName+`):(?P<pid>\d+)\])?<std(?:out|err|diag)>: ?`, // mpirun --tag-output
		`^\[(?P<task>[\w.-]+@\d+,\d+)\]<std(?:out|err|diag)>: ?`,
		`^\[(?P<task>\d{1,6})\] `,                         // Hydra's mpiexec -l
		`^\[[a-z_]+\d+\]: ?`,                              // PyTorch and torchrun
		`^\[(?P<task>pod/[\w./-]+)\] `,                    // kubectl logs --prefix
		`^\((?P<task>\w[^()]{0,80}pid=\d+[^()]{0,80})\) `, // Ray and vLLM
		`^(?:> ?)+`, // a quoted mail
	)
	// origins name the host and the process, anywhere before the message.
	origins = patterns(
		`(?:^|\[)(?P<host>\d*[A-Za-z][\w.-]*) *:(?P<pid>\d+) *:\w+ *(?::\d+)?\] +\w+\.\w+:\d`, // UCX
		`(?P<host>`+hostName+`):(?P<pid>\d+):\d+ \[-?\d+\] `,                                  // NCCL
	)
	// syslogOrigin follows a stamp.
	syslogOrigin = pattern(`^\]? (?P<host>` + hostName + `) (?:kernel|[\w./@-]+\[(?P<pid>\d+)\]):(?: |$)`)
)

// readPrefix reads the part of a line before its message.
func readPrefix(head string, now time.Time) (p prefix) {
	p.readLabels(head)
	rest := head[p.length:]
	var stamped bool
	if p.stamp, stamped = findStamp(rest, now, false); stamped {
		after := rest[p.stamp.end:]
		syslogOrigin.groups(after, p.set)
		// kubectl and container runtimes put their stamp before the launcher's label. It has a zone, so it is the one to keep.
		inner := prefix{}
		inner.readLabels(strings.TrimPrefix(after, " "))
		p.task += inner.task
		if other, ok := findStamp(after, now, false); ok && p.stamp.zoneAssumed && !other.zoneAssumed {
			p.stamp = other
		}
	} else if m := uptime.match(rest); m != nil {
		p.uptime, _ = time.ParseDuration(m[1] + "s")
		syslogOrigin.groups(rest[strings.Index(rest, m[0])+len(m[0]):], p.set)
	}
	for _, origin := range origins {
		if origin.groups(rest, p.set) != nil {
			break
		}
	}
	return p
}

func (p *prefix) readLabels(head string) {
	for more := true; more; {
		more = false
		// Most lines have no label, or no second one.
		if rest := head[p.length:]; rest == "" || !strings.ContainsRune(" 0123456789[(>", rune(rest[0])) {
			return
		}
		for _, label := range labels {
			if at := label.groups(head[p.length:], p.set); at != nil {
				p.length, more = p.length+at[1], true
			}
		}
	}
}

func (p *prefix) set(name, value string) {
	switch name {
	case "task":
		p.task += strings.Clone(value)
	case "host":
		p.host = strings.Clone(value)
	case "pid":
		p.pid = decimal(value)
	}
}
