package deploy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// labels are one series, with its metric's name under __name__.
type labels map[string]string

// These take PromQL apart far enough to find the names in it; promtool judges its syntax.
// A word that they do not know counts as a metric, so it fails the check and does not escape it.
var (
	grouping = regexp.MustCompile(`\b(?:by|without|on|ignoring|group_left|group_right)\s*\(([^)]*)\)`)
	// The alternatives are a range, a selector or function, and a selector without a name.
	term      = regexp.MustCompile(`\[[^\]]*\]|\b([a-zA-Z_][\w:]*)\s*(\(|\{[^}]*\})?|\{[^}]*\}`)
	matcher   = regexp.MustCompile(`(\w+)\s*(=~|!~|!=|=)\s*("[^"]*"|'[^']*')`)
	word      = regexp.MustCompile(`(\w+)`)
	operators = []string{"and", "or", "unless", "bool"}
)

// missingNames lists the metrics, labels and label values that a query names and no series has.
func missingNames(q query, all []labels) (missing []string) {
	var used []labels
	for _, match := range term.FindAllStringSubmatch(grouping.ReplaceAllString(q.expr, ""), -1) {
		name, rest := match[1], match[2]
		if match[0][0] == '[' || rest == "(" || slices.Contains(operators, strings.TrimSpace(match[0])) {
			continue
		}
		series := slices.DeleteFunc(slices.Clone(all), func(l labels) bool { return l["__name__"] != name })
		if len(series) == 0 {
			return append(missing, "metric "+strings.TrimSpace(match[0]))
		}
		used = append(used, series...)
		for _, m := range matcher.FindAllStringSubmatch(rest, -1) {
			label, value := m[1], m[3][1:len(m[3])-1]
			if !strings.HasSuffix(m[2], "~") {
				value = regexp.QuoteMeta(value)
			}
			if !someHave(series, label, value) {
				missing = append(missing, fmt.Sprintf("%s{%s}", name, m[0]))
			}
		}
	}
	if len(used) == 0 {
		return []string{"any metric"}
	}
	grouped := submatches(word, strings.Join(submatches(grouping, q.expr), " "))
	for _, label := range slices.Concat(grouped, q.shown) {
		if !someHave(used, label, ".+") {
			missing = append(missing, "label "+label)
		}
	}
	return missing
}

func someHave(series []labels, label, pattern string) bool {
	value := regexp.MustCompile("^(?:" + pattern + ")$")
	return slices.ContainsFunc(series, func(l labels) bool { return l[label] != "" && value.MatchString(l[label]) })
}
