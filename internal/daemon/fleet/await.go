package fleet

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/internal/text"
)

// ParseID takes an ID, or the path of a file that is named by one.
func ParseID(s string) (string, error) {
	id := filepath.Base(strings.TrimSpace(s))
	id = strings.TrimSuffix(strings.TrimSuffix(id, ".json"), ".pcapng")
	if !store.IsID(id) {
		return "", fmt.Errorf("%s is not an incident's ID: copy one from 'rocecap fleet incidents'", text.Quote(s))
	}
	return id, nil
}

// Await returns an incident once all its parts are uploaded, or as it is when the time is up. It tells waiting what it waits for.
func (c *Client) Await(ctx context.Context, id string, longest time.Duration, waiting func(string)) (*Incident, error) {
	told, in := false, &Incident{ID: id}
	for deadline := time.Now().Add(longest); ; {
		found, err := c.incidents(ctx, c.names.partsOf(id))
		if err != nil && (!told || len(in.Parts) == 0) { // After a first answer, errors are retried, as during a cluster's election.
			return nil, err
		}
		if i := slices.IndexFunc(found, func(in Incident) bool { return in.ID == id }); i >= 0 && err == nil {
			in = &found[i]
		}
		coming := in.coming()
		switch over := len(coming) == 0 || time.Now().After(deadline); {
		case over && len(in.Parts) == 0:
			return nil, fmt.Errorf("the fleet has no incident %s: it is past keep, or its host has not reached NATS; see 'rocecap fleet incidents'", id)
		case over:
			return in, nil
		case !told:
			told = true
			waiting(strings.Join(coming, ", "))
		}
		if !signal(nil).wait(ctx, time.Second/4) {
			return nil, ctx.Err()
		}
	}
}

// coming names the hosts and addresses from which more can be expected.
func (in *Incident) coming() (from []string) {
	fresh := time.Since(store.TimeOfID(in.ID)) < oldestFault
	if fresh && (len(in.Parts) == 0 || in.Parts[0].Role == RolePeer) {
		from = append(from, "the first host")
	}
	for _, p := range in.Parts {
		if p.uploading() {
			from = append(from, p.Host)
		}
		for _, a := range p.Asked {
			if in.lacks(a) || fresh && p.Role == RoleOrigin && (a.Outcome == Unasked || a.Outcome == Busy) {
				from = append(from, cmp.Or(text.Line(a.Host), a.GID.String()))
			}
		}
	}
	slices.Sort(from)
	return slices.Compact(from)
}

// lacks reports whether a host that obeyed has a part still to publish.
func (in *Incident) lacks(a Answer) bool {
	return slices.ContainsFunc(a.Policies, func(policy string) bool {
		return !slices.ContainsFunc(in.Parts, func(p Part) bool { return p.Node == a.Node && p.Policy == policy })
	})
}

// Missing says, a sentence each, which ends of the incident have no capture in the store, and why.
func (in *Incident) Missing() []string {
	missing := []string{}
	say := func(who, what string) { missing = append(missing, text.Line(who+" "+what)) }
	if len(in.Parts) > 0 && in.Parts[0].Role == RolePeer {
		say("The host that asked", "has published nothing")
	}
	for _, p := range in.Parts {
		switch {
		case p.Problem != "":
			say(p.label(), "has no capture: "+p.Problem)
		case p.uploading():
			say(p.label(), "has not finished uploading")
		}
		for _, a := range p.Asked {
			if in.lacks(a) {
				say(a.label(), "took a snapshot, and has not published it yet")
			} else if a.Outcome != Obeyed {
				say(a.label(), a.Outcome.Explain())
			}
		}
	}
	return missing
}

func (p *Part) label() string { return p.Host + "/" + p.Policy }

func (a *Answer) label() string {
	if a.Host == "" {
		return a.GID.String()
	}
	return a.Host + " (" + a.GID.String() + ")"
}
