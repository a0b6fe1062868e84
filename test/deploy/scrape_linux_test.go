package deploy

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// scrapedConfig must turn on everything that has metrics. Its loopback is that of the test's namespace.
const scrapedConfig = `
directory: HOME/data
socket: HOME/socket
min_free: 1MiB
metrics: 127.0.0.1:9791
fleet: {url: "nats://127.0.0.1:4222"}
policies:
  - name: wire
    interface: near
    buffer: 1MiB
    recorder: {memory: 1MiB, after: 10ms}
`

const prometheusConfig = `
scrape_configs:
  - job_name: rocecap
    scrape_interval: 250ms
    static_configs: [{targets: ["127.0.0.1:9791"]}]
`

const prometheusAddress = "127.0.0.1:9090"

// prometheus is a real one that scrapes a real daemon.
type prometheus struct{ node }

func startScraping(t *testing.T) prometheus {
	t.Helper()
	p, home, binary := prometheus{newNet(t)}, shortDir(t), testenv.Binary(t)
	server := start(t, p, testenv.Program(t, "prometheus"), "--web.listen-address", prometheusAddress, "--log.level", "warn",
		"--config.file", writeTemp(t, "prometheus.yml", prometheusConfig), "--storage.tsdb.path", filepath.Join(home, "tsdb"))
	start(t, p, binary, "run", "-c", writeTemp(t, "config.yaml", strings.ReplaceAll(scrapedConfig, "HOME", home))).AwaitStderr("capturing on")
	rocecap(t, "snapshot", "--socket", filepath.Join(home, "socket"))
	server.Await("two scrapes after the snapshot", func() bool {
		series, _ := p.ask("count_over_time(rocecap_last_incident_timestamp_seconds[1m]) > 1")
		return len(series) > 0
	})
	return p
}

// ask gives each series that the expression had lately, since a scrape that times out leaves a moment with none.
func (p prometheus) ask(expr string) (series []labels, err error) {
	status, body := get(p, "http://"+prometheusAddress+"/api/v1/query?query="+url.QueryEscape("("+expr+")[3m:250ms]"))
	if status != http.StatusOK {
		return nil, fmt.Errorf("status %d: %s", status, body)
	}
	var answer struct {
		Data struct{ Result []struct{ Metric labels } }
	}
	err = json.Unmarshal(body, &answer)
	for _, result := range answer.Data.Result {
		series = append(series, result.Metric)
	}
	return series, err
}

func TestAgainstAScrape(t *testing.T) {
	t.Parallel()
	p := startScraping(t)
	scraped, err := p.ask(`{job="rocecap"}`)
	must(t, err)

	t.Run("every name exists", func(t *testing.T) {
		for _, q := range slices.Concat(alertQueries(t), dashboardQueries(t)) {
			if missing := missingNames(q, scraped); len(missing) > 0 {
				t.Errorf("%s: the scrape lacks %s", q.owner, strings.Join(missing, ", "))
			}
		}
	})

	t.Run("a wrong name is noticed", func(t *testing.T) {
		for _, c := range []struct{ expr, shown, want string }{
			{`rate(rocecap_frames_droped_total[5m]) > 0`, "", "metric rocecap_frames_droped_total"},
			{`rocecap_flows > 0 unless sum by (policy) (flows)`, "", "metric flows"},
			{`rocecap_flows + {__name__="flows"}`, "", `metric {__name__="flows"}`},
			{`rocecap_flows + rocecap_disk_free_bytes{policy=~".*"}`, "", `rocecap_disk_free_bytes{policy=~".*"}`},
			{`rocecap_policy_state{policy="wire", state="wait"}`, "", `rocecap_policy_state{state="wait"}`},
			{`sum by (policy, device) (rocecap_flows)`, "", "label device"},
			{`rocecap_flows * on (policy) group_left (port) rocecap_policy_info`, "", "label port"},
			{`rocecap_build_info`, "policy", "label policy"},
			{`vector(1)`, "", "any metric"},
		} {
			if got := missingNames(query{expr: c.expr, shown: strings.Fields(c.shown)}, scraped); !slices.Equal(got, []string{c.want}) {
				t.Errorf("%s lacks %q, want %q", c.expr, got, c.want)
			}
		}
	})

	t.Run("every panel has data for its legend", func(t *testing.T) {
		for _, q := range dashboardQueries(t) {
			series, err := p.ask(q.expr)
			if len(series) == 0 {
				t.Errorf("%s: nothing from %s (error: %v)", q.owner, q.expr, err)
				continue
			}
			for _, label := range q.shown {
				if !someHave(series, label, ".+") {
					t.Errorf("%s: the result lacks the label %s: %v", q.owner, label, series)
				}
			}
		}
	})
}
