package joblog

import (
	"bufio"
	"errors"
	"io"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Programs names those whose errors are known, for a message.
const Programs = "NCCL, UCX, Open MPI, SPDK, perftest, rping, ibv_rc_pingpong, or the kernel's nvme_rdma, nvmet_rdma or mlx5"

// Log is what was understood of a log.
type Log struct {
	// Clues has the primary errors first. Each kind is in the order of time if all have one, and otherwise of lines.
	Clues []Clue `json:"clues"`
	Lines int    `json:"lines"`
	// Errors counts all that were found, with their repeats. LeftOut of them are in no clue, as there were too many.
	Errors  int `json:"errors"`
	LeftOut int `json:"left_out,omitzero"`
}

// Read reads a pasted error, or a log of any length in bounded memory. A time without a zone is in that of now, and
// one without a year or a date is the latest that has passed. The only errors are those of r.
func Read(r io.Reader, now time.Time) (*Log, error) {
	in := bufio.NewReaderSize(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxPaste)
	var pasted []pastedLine
	p := newParser(now)
	visit := p.add
	_, err := in.Peek(maxPaste)
	isPaste := errors.Is(err, io.EOF)
	if isPaste {
		visit = func(number int, line []byte) { pasted = append(pasted, pastedLine{number, clean(line)}) }
	} else if err != nil {
		return nil, err
	}
	lines, err := eachLine(in, visit)
	if err != nil {
		return nil, err
	}
	log := p.finish()
	if isPaste {
		log = readPaste(pasted, now)
	}
	log.Lines = lines
	return log, nil
}
