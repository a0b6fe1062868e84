package deploy

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

const ruleTestsFile = "deploy/prometheus/alerts_test.yml"

func promtool(t *testing.T, args ...string) (said string, err error) {
	t.Helper()
	out, err := exec.Command(testenv.Program(t, "promtool"), args...).CombinedOutput()
	return string(out), err
}

func TestAlertRules(t *testing.T) {
	for command, file := range map[string]string{"check": rulesFile, "test": ruleTestsFile} {
		if said, err := promtool(t, command, "rules", repoPath(t, file)); err != nil {
			t.Errorf("promtool %s rules: %v\n%s", command, err, said)
		}
	}
}

func TestEachAlertIsTestedAndDocumented(t *testing.T) {
	type ruleTests struct {
		Tests []struct {
			Cases []struct {
				Alertname string
				Alerts    []yaml.Node `yaml:"exp_alerts"`
			} `yaml:"alert_rule_test"`
		}
	}
	fires, quiet := map[string]bool{}, map[string]bool{}
	for _, test := range readYAML[ruleTests](t, ruleTestsFile).Tests {
		for _, c := range test.Cases {
			if len(c.Alerts) > 0 {
				fires[c.Alertname] = true
			} else {
				quiet[c.Alertname] = true
			}
		}
	}
	manual := readText(t, "docs/monitoring.md")
	for _, q := range alertQueries(t) {
		if documented := strings.Contains(manual, "`"+q.owner+"`"); !fires[q.owner] || !quiet[q.owner] || !documented {
			t.Errorf("%s has a firing case: %t, a quiet case: %t, a line in the manual: %t", q.owner, fires[q.owner], quiet[q.owner], documented)
		}
	}
}

func TestDashboardQueriesParse(t *testing.T) {
	check := func(queries []query) (string, error) {
		var rules []rule
		for _, q := range queries {
			rules = append(rules, rule{Alert: "Query", Expr: q.expr, Annotations: map[string]string{"owner": q.owner}})
		}
		text, err := yaml.Marshal(ruleFile{[]ruleGroup{{"dashboard", rules}}})
		must(t, err)
		return promtool(t, "check", "rules", "--lint=none", writeTemp(t, "rules.yml", string(text)))
	}
	queries := dashboardQueries(t)
	if said, err := check(queries); err != nil {
		t.Errorf("%v\n%s", err, said)
	}
	if said, err := check(append(slices.Clip(queries), query{expr: "rate(rocecap_flows)"})); err == nil {
		t.Errorf("a rate without a range passed:\n%s", said)
	}
}
