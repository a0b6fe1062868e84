package explain

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/analyze/html"
	"github.com/rocecap/rocecap/internal/daemon/fleet"
	"github.com/rocecap/rocecap/internal/daemon/fleet/suspect"
	"github.com/rocecap/rocecap/internal/daemon/incident/evidence"
	"github.com/rocecap/rocecap/internal/flow"
)

// uploadTime is for how long a new incident that the fleet lacks is taken to be on its way.
const uploadTime = time.Minute

func (in *inquiry) listFleet(ctx context.Context) (err error) {
	client := in.Fleet.Client
	if in.shared, in.members, err = client.All(ctx); err != nil {
		return client.Explain(err)
	}
	if client.Skipped > 0 {
		in.note("%d of the fleet's messages are left out, as they are damaged or from a newer rocecap.", client.Skipped)
	}
	in.names, in.inFleet = fleet.NamesOf(in.members), map[string]bool{}
	for _, host := range in.members {
		in.inFleet[shortName(host.Host)] = true
	}
	for _, shared := range in.shared {
		for i := range shared.Parts {
			in.summaries = append(in.summaries, summaryOf(&shared.Parts[i]))
		}
	}
	return nil
}

func summaryOf(p *fleet.Part) *record {
	r := &record{id: p.ID, host: p.Host, policy: p.Policy, time: p.Time, verdict: p.Verdict, cause: finding.Cause(p.Cause), part: p}
	r.asked, r.fired = p.Role != fleet.RoleOrigin, []flow.Key{flow.FindKey(p.Trigger)}
	severity, e := conn.Severity(p.Severity), p.Evidence
	if e == nil || len(e.Faults) == 0 && p.Role != fleet.RolePeer {
		r.fillFromVerdict(severity)
	}
	if e != nil {
		for i := range e.Faults {
			r.faults = append(r.faults, faultOfSummary(&e.Faults[i], e, p))
		}
		for _, healthy := range e.Healthy {
			r.pairs = append(r.pairs, pair{ends: [2]end{{address: healthy.A}, {address: healthy.B}}})
		}
	}
	routes := map[flow.Route]bool{}
	for i := range r.faults {
		f := &r.faults[i]
		for j := range f.ends {
			f.ends[j].own = f.ends[j].own || slices.Contains(p.GIDs, f.ends[j].address.IP()) || j == 0 && f.isZero()
		}
		if !f.isZero() {
			r.pairs = append(r.pairs, f.pair)
		}
		// Other connections between the same addresses may have failed too.
		if route := f.route(); (e == nil || e.FaultsOmitted > 0) && route.Src != (flow.Addr{}) && f.severity == conn.Error && !routes[route] {
			more := *f
			more.ends[0].qpn, more.ends[1].qpn, more.ends[0].pid, more.ends[1].pid, more.assumed = 0, 0, 0, 0, true
			routes[route], r.faults = true, append(r.faults, more)
		}
	}
	// A fault of a whole port is at least one of its addresses.
	for _, gid := range p.GIDs {
		if len(r.pairs) == 0 || r.pairs[len(r.pairs)-1].ends[1].isZero() {
			r.pairs = append(r.pairs, pair{ends: [2]end{{address: gid.As16(), own: true}}})
		}
	}
	return r
}

func faultOfSummary(s *evidence.Fault, e *evidence.Evidence, p *fleet.Part) fault {
	f := fault{kind: s.Kind, severity: s.Severity, from: s.From, to: s.To, summary: p.Verdict}
	if f.to.IsZero() {
		f.to = slices.MaxFunc([]time.Time{s.From, e.To}, time.Time.Compare)
	}
	f.ends = [2]end{{address: s.Src, qpn: s.SrcQPN}, {address: s.Dst, qpn: s.DstQPN}}
	if s != &e.Faults[0] {
		f.summary = fmt.Sprintf("%s on %s.", s.Kind, cmp.Or(s.Port, p.Host))
		if s.Src != (flow.Addr{}) {
			f.summary = fmt.Sprintf("%s of %s.", s.Kind, flow.Key{Route: s.Route(), QPN: s.DstQPN})
		}
	}
	own := &f.ends[0]
	if s.End == evidence.Receiver {
		own = &f.ends[1]
	} else if s.End == "" && s.Src != (flow.Addr{}) {
		return f
	}
	own.own, own.pid, own.kernel = true, s.PID, s.PID == 0 && strings.HasPrefix(s.Owner, "kernel ")
	own.device, own.port = splitPort(s.Port)
	return f
}

// isPart reports whether a part is the summary of a record.
func (r *record) isPart(p *fleet.Part) bool {
	if r.part != nil {
		return p.Node == r.part.Node && p.Policy == r.policy
	}
	return p.LocalID == r.id && p.Policy == r.policy && p.Time.Equal(r.time)
}

// sharedID returns the ID under which the fleet has a record, or "".
func (in *inquiry) sharedID(r *record) (id string) {
	if r.part != nil {
		return r.id
	}
	for _, summary := range in.summaries {
		if summary.id == r.id {
			return r.id
		} else if r.isPart(summary.part) {
			id = summary.id
		}
	}
	if id == "" && time.Since(r.time) < uploadTime {
		return r.id
	}
	return id
}

// fromFleet returns the analysis of the ends of a match's connection. It is nil unless that has more than the directory does.
func (in *inquiry) fromFleet(ctx context.Context, m *match) *analyze.Report {
	if in.Fleet == nil {
		return nil
	}
	r, client := m.record, in.Fleet.Client
	id := in.sharedID(r)
	if id == "" {
		in.note("The verdict is from one end only: the fleet does not have this incident.")
		return nil
	}
	shared, err := client.Await(ctx, id, in.Fleet.Wait, in.Fleet.Waiting)
	if err != nil {
		in.note("The other end was not fetched: %v.", client.Explain(err))
		return nil
	}
	in.names = in.names.Then(shared.Parts...)
	in.matrix = func() *html.Matrix {
		// The listing may be from before the other end's summary came.
		others := slices.DeleteFunc(slices.Clone(in.shared), func(listed fleet.Incident) bool { return listed.ID == id })
		return suspect.Matrix(id, append(others, *shared), in.members)
	}
	files := in.download(ctx, shared, m)
	if len(files) < 2 {
		in.note("The verdict is from one end only.")
		for _, missing := range shared.Missing() {
			in.note("%s.", missing)
		}
	}
	if len(files) == 0 || len(files) == 1 && r.stored != nil && files[0].Path == r.stored.Path {
		return nil
	}
	fetched, err := fleet.Judge(shared, files)
	if err != nil {
		in.note("Not every capture could be used: %v.", err)
	}
	if fetched.Analysis == nil || len(fetched.Comparisons) == 0 && r.stored != nil && r.stored.Path != "" {
		return nil
	}
	used := []string{files[0].Path}
	if len(fetched.Comparisons) > 0 {
		used = []string{fetched.Comparisons[0].Local, fetched.Comparisons[0].Remote}
	}
	for _, path := range used {
		end := End{Host: files[slices.IndexFunc(files, func(f fleet.File) bool { return f.Path == path })].Host}
		if in.Fleet.Keep || r.stored != nil && path == r.stored.Path {
			end.Path = path
		}
		in.Ends = append(in.Ends, end)
	}
	return fetched.Analysis
}

// download fetches the parts that bear on a match, in their order. This host's own capture is whole, so it is taken as it is.
func (in *inquiry) download(ctx context.Context, shared *fleet.Incident, m *match) (files []fleet.File) {
	var addresses []netip.Addr
	if m.through != nil && m.through.ends[0].address != (flow.Addr{}) && m.through.ends[1].address != (flow.Addr{}) {
		addresses = slices.DeleteFunc([]netip.Addr{m.through.ends[0].address.IP(), m.through.ends[1].address.IP()}, func(a netip.Addr) bool { return !a.IsValid() })
	}
	r, wanted := m.record, fleet.Incident{ID: shared.ID}
	for _, p := range shared.Parts {
		switch own := r.isPart(&p); {
		case own && r.stored != nil && r.stored.Path != "":
			files = append(files, fleet.File{Part: p, Path: r.stored.Path})
		case own || len(addresses) == 0 || slices.ContainsFunc(addresses, func(a netip.Addr) bool { return slices.Contains(p.GIDs, a) }):
			wanted.Parts = append(wanted.Parts, p)
		}
	}
	downloaded, err := in.Fleet.Client.Download(ctx, &wanted, in.Fleet.Folder)
	if err != nil {
		in.note("Not every end was fetched: %v.", in.Fleet.Client.Explain(err))
	}
	files = append(files, downloaded...)
	slices.SortStableFunc(files, func(x, y fleet.File) int { return cmp.Compare(x.Role, y.Role) }) // Judge wants the first host first.
	return files
}
