package analyze

import (
	"io"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/analyze/mpi"
	"github.com/rocecap/rocecap/internal/analyze/nvmeof"
	"github.com/rocecap/rocecap/internal/capfile"
)

// protocols open a decoder each, and report whether the options want it.
var protocols = []func(Options) (protocol, bool){openNVMe, openMPI}

// protocol decodes what rides on the connections.
type protocol struct {
	conn.Decoder
	// finish adds the protocol's summary and findings, once every connection is closed.
	finish func(*Report, *finding.Collector)
	// other, unless it is nil, takes the frames that are not RoCE.
	other func(*capfile.Record)
}

type section interface{ WriteText(io.Writer) error }

func openNVMe(Options) (protocol, bool) {
	d := nvmeof.New()
	return protocol{d, func(r *Report, found *finding.Collector) {
		if r.NVMe = d.Finish(found.Add); r.NVMe != nil {
			r.sections = append(r.sections, r.NVMe)
		}
		r.Forgotten.Undecoded += d.Forgotten()
	}, nil}, true
}

func openMPI(options Options) (protocol, bool) {
	d := mpi.New()
	return protocol{d, func(r *Report, _ *finding.Collector) {
		r.MPI = d.Finish(r.Connections)
		r.sections = append(r.sections, r.MPI)
		r.Forgotten.Undecoded += d.Forgotten()
	}, d.Other}, options.MPI
}
