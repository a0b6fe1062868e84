package fleet

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/natslab"
	"github.com/rocecap/rocecap/internal/testing/proc"
)

// operator asks about a run, with a server that has the run's store.
type operator struct {
	run, url string
}

func (o operator) ask(t *testing.T, answer any, args ...string) {
	t.Helper()
	p := proc.Run(t, proc.Here, exec.Command(lab.Binary(t), append(args, "--json", "--url", o.url)...))
	if p.AwaitExit() != 0 {
		t.Fatalf("%q ended with %v:\n%s", args, p.Cmd.ProcessState, p.Stdout())
	}
	must(t, json.Unmarshal([]byte(p.Stdout()), answer))
}

func check(t *testing.T, run string) {
	var truth []outage
	must(t, json.Unmarshal(content(t, filepath.Join(run, truthFile)), &truth))
	t.Cleanup(func() { // The verdicts say where a wrong suspect came from.
		for _, end := range []lab.End{lab.A, lab.B, lab.C, lab.D} {
			if t.Failed() {
				t.Logf("%s logged:\n%s", end.Host, content(t, filepath.Join(run, "logs", end.Host+".log")))
			}
		}
	})
	store := t.TempDir() // a server changes its store
	must(t, os.CopyFS(store, os.DirFS(filepath.Join(run, "nats"))))
	o := operator{run, natslab.Start(t, natslab.Options{Store: store}).URL()}

	var incidents []fleetIncident
	if o.ask(t, &incidents, "fleet", "incidents"); len(incidents) < 10 {
		t.Errorf("the fleet has only %d incidents to choose from", len(incidents))
	}
	var all []suspect
	for n, f := range faults {
		all = append(all, f.suspects...)
		t.Run("suspects/"+f.name, func(t *testing.T) {
			got := o.suspects(t, "--since", truth[n].From.Format(time.RFC3339Nano), "--until", truth[n].Until.Format(time.RFC3339Nano))
			wantSuspects(t, got, f.suspects)
		})
		for _, failed := range truth[n].Failures {
			if failed.Log != "" {
				t.Run("explain/"+filepath.Base(failed.Log), func(t *testing.T) { o.checkExplanation(t, o.explain(t, failed), f, truth[n], failed) })
			}
		}
	}
	t.Run("explain/beside the daemon", func(t *testing.T) {
		var got explanation
		must(t, json.Unmarshal(content(t, filepath.Join(run, liveFile)), &got))
		o.checkExplanation(t, got, faults[0], truth[0], truth[0].Failures[0])
	})
	t.Run("suspects/all", func(t *testing.T) {
		// A bad R_Key is a matter between two processes.
		got := slices.DeleteFunc(o.suspects(t), func(s listedSuspect) bool {
			return s.Kind == "pair" && strings.Contains(s.Summary, "remote access error")
		})
		wantSuspects(t, got, all)
	})
}

// suspect spells out the fields of "fleet suspects --json" that say who it is.
type suspect struct{ Kind, Host, Port, Sender, Receiver string }

type listedSuspect struct {
	suspect
	Severity, Summary string
	Evidence          []string
}

func portSuspect(end lab.End) suspect {
	return suspect{Kind: "port", Host: end.Host, Port: end.Device + ":1"}
}

func directionSuspect(from, to lab.End) suspect {
	return suspect{Kind: "direction", Host: from.Host, Port: from.Device + ":1", Sender: from.Host, Receiver: to.Host}
}

func (o operator) suspects(t *testing.T, window ...string) (listed []listedSuspect) {
	o.ask(t, &listed, append([]string{"fleet", "suspects"}, window...)...)
	return listed
}

// wantSuspects allows any order, and no other error. A guest that is starved of its processor has real time-outs, and so warnings.
func wantSuspects(t *testing.T, got []listedSuspect, want []suspect) {
	t.Helper()
	want = slices.Clone(want)
	for _, s := range got {
		t.Log(s.Severity, s.Summary, s.Evidence)
		if s.Severity != "error" {
			continue
		}
		if n := slices.Index(want, s.suspect); n >= 0 {
			want = slices.Delete(want, n, n+1)
		} else {
			t.Errorf("%+v is not at fault", s.suspect)
		}
	}
	if len(want) > 0 {
		t.Errorf("the list lacks %+v", want)
	}
}

// explanation spells out the fields of "explain --json".
type explanation struct {
	Incident, Verdict string
	Ends              []explainedEnd
}

type explainedEnd struct{ Host string }

// explain gives the command the application's whole output, and nothing else.
func (o operator) explain(t *testing.T, failed failure) (got explanation) {
	o.ask(t, &got, "explain", filepath.Join(o.run, failed.Log), "--directory", filepath.Join(o.run, failed.From.Host))
	return got
}

func (o operator) checkExplanation(t *testing.T, got explanation, f fault, truth outage, failed failure) {
	t.Log(got.Verdict)
	if own := failed.incidents(t, o.run, truth.From, truth.Until); !slices.Contains(own, got.Incident) {
		t.Errorf("the incident is %q, and should be one of %q", got.Incident, own)
	}
	connection := fmt.Sprintf(`QP %#x (\([^)]*\) )?%s -> %s QP %#x\b`, failed.QPN, failed.From.Address, failed.To.Address, failed.PeerQPN)
	if !regexp.MustCompile(connection).MatchString(got.Verdict) {
		t.Errorf("the verdict is not about %+v", failed)
	}
	// Only the other end can show which way the frames were lost.
	what, from, to := "requests", failed.From, failed.To
	if !f.cut(from, to) {
		what, from, to = "answers", to, from
	}
	if lost := fmt.Sprintf("The %s were lost on the way from %s to %s", what, from.Address, to.Address); !strings.Contains(got.Verdict, lost) {
		t.Errorf("the verdict lacks %q", lost)
	}
	if want := []explainedEnd{{failed.From.Host}, {failed.To.Host}}; !slices.Equal(got.Ends, want) {
		t.Errorf("the captures are those of %v, want %v", got.Ends, want)
	}
}
