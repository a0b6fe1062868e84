package joblog

import (
	"io"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Programs names those whose errors are known, for a message.
const Programs = "NCCL, UCX, Open MPI, SPDK, perftest, rping, ibv_rc_pingpong and the kernel's nvme_rdma, nvmet_rdma and mlx5"

// Log is what was understood of a log.
type Log struct {
	// Clues has the primary errors first. Each kind is in the order of time if all have one, and otherwise of lines.
	Clues []Clue `json:"clues"`
	Lines int    `json:"lines"`
	// Errors counts all that were found, with their repeats. LeftOut of them are in no clue, as there were too many.
	Errors  int `json:"errors"`
	LeftOut int `json:"left_out,omitzero"`
}

type process struct{}

// Read reads a log of any length, or a pasted error.
func Read(r io.Reader, now time.Time) (*Log, error) {
	var log Log
	var all []string
	var err error
	log.Lines, err = eachLine(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), func(number int, raw []byte) {
		line := clean(raw)
		if len(all) < 20 {
			all = append(all, line)
		}
		found, _ := findForms([]byte(line), nil)
		for _, i := range found {
			said, _, start, ok := forms[i].read(line)
			if !ok {
				continue
			}
			p := readPrefix(line[:start], now)
			said.Line, said.Text, said.Host, said.PID = number, line, p.host, p.pid
			said.setTime(p.stamp)
			if forms[i].role == detail && len(log.Clues) > 0 {
				log.Clues[len(log.Clues)-1].complete(&said)
			} else if log.Errors++; len(log.Clues) < 1000 {
				log.Clues = append(log.Clues, said)
			}
			return
		}
	})
	if c, ok := readPlain(strings.Join(all, " "), now); ok && len(log.Clues) == 0 {
		c.Line, c.Text = 1, all[0]
		log.Clues = append(log.Clues, c)
	}
	return &log, err
}
