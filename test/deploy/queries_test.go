package deploy

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
)

const rulesFile = "deploy/prometheus/alerts.yml"

// query is some PromQL of a rule, panel or variable.
type query struct {
	owner, expr string
	// shown are the labels that a legend, an annotation or a variable takes from the result.
	shown []string
}

func submatches(pattern *regexp.Regexp, text string) (found []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

type rule struct {
	Alert       string            `yaml:",omitempty"`
	Expr        string            `yaml:",omitempty"`
	Annotations map[string]string `yaml:",omitempty"`
}

type ruleGroup struct {
	Name  string
	Rules []rule
}

type ruleFile struct{ Groups []ruleGroup }

var annotationLabel = regexp.MustCompile(`\$labels\.(\w+)`)

func alertQueries(t *testing.T) (queries []query) {
	t.Helper()
	for _, group := range readYAML[ruleFile](t, rulesFile).Groups {
		for _, r := range group.Rules {
			q := query{owner: r.Alert, expr: r.Expr}
			for _, text := range r.Annotations {
				q.shown = append(q.shown, submatches(annotationLabel, text)...)
			}
			queries = append(queries, q)
		}
	}
	if len(queries) == 0 {
		t.Fatal("there is no alert")
	}
	return queries
}

type panel struct {
	Type, Title string
	Targets     []struct{ Expr, LegendFormat string }
	Panels      []panel // of a collapsed row
}

var (
	legendLabel = regexp.MustCompile(`\{\{\s*(\w+)\s*\}\}`)
	labelValues = regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)
)

// dashboardQueries fills in the variables as Grafana does when All is chosen.
func dashboardQueries(t *testing.T) (queries []query) {
	t.Helper()
	var dashboard struct {
		Panels     []panel
		Templating struct {
			List []struct{ Type, Name, Query, AllValue string }
		}
	}
	must(t, json.Unmarshal([]byte(readText(t, "deploy/grafana/dashboard.json")), &dashboard))
	values := []string{"$__rate_interval", "1m", "$__range", "6h"}
	for _, variable := range dashboard.Templating.List {
		if variable.Type != "query" {
			continue
		}
		parts := labelValues.FindStringSubmatch(variable.Query)
		if parts == nil {
			t.Fatalf("the variable %s is not label_values(SERIES, LABEL)", variable.Name)
		}
		queries = append(queries, query{"$" + variable.Name, parts[1], parts[2:]})
		values = append(values, "$"+variable.Name, variable.AllValue)
	}
	if len(dashboard.Panels) == 0 {
		t.Fatal("there is no panel")
	}
	queries = append(queries, panelQueries(t, dashboard.Panels)...)
	for i := range queries {
		q := &queries[i]
		if q.expr = strings.NewReplacer(values...).Replace(q.expr); strings.Contains(q.expr, "$") {
			t.Errorf("%s uses a variable that the dashboard lacks: %s", q.owner, q.expr)
		}
	}
	return queries
}

func panelQueries(t *testing.T, panels []panel) (queries []query) {
	t.Helper()
	for _, p := range panels {
		if p.Type != "row" && len(p.Targets) == 0 {
			t.Errorf("the panel %s has no query", p.Title)
		}
		for _, target := range p.Targets {
			queries = append(queries, query{p.Title, target.Expr, submatches(legendLabel, target.LegendFormat)})
		}
		queries = append(queries, panelQueries(t, p.Panels)...)
	}
	return queries
}
