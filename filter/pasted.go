package filter

import (
	"regexp"
	"slices"
	"strings"
)

// longestPhrase bounds the text that one pattern looks at. Two NQNs fit in it.
const longestPhrase = 1024

// phrase is a value with the words that a tool prints around it.
type phrase struct {
	// starts are how its first word can begin, which spares other values the pattern.
	starts []string
	// The first group of pattern is the value. One without a group has no value.
	pattern *regexp.Regexp
}

func newPhrase(starts, pattern string) phrase {
	return phrase{strings.Fields(starts), regexp.MustCompile(`(?i)^(?:` + strings.ReplaceAll(pattern, "␣", `[ \t\x{a0}]`) + `)`)}
}

// In these patterns, ␣ stands for one blank.
const (
	pastedNumber  = `([[:alnum:]]+)`
	pastedAddress = `([^\s,;()"'&|]+)`
	// nvmeKeys stand around a traddr in the output of nvme-cli, sysfs and SPDK.
	nvmeKeys    = `trtype transport adrfam trsvcid host_traddr host_iface src_addr subnqn hostnqn hostid nqn portid`
	nvmeBetween = `(?:,␣*|␣+)`
)

var (
	nvmePair = `(?:` + strings.ReplaceAll(nvmeKeys, " ", "|") + `)[=:]␣*[^\s,;()"']+`
	nvmeEnd  = `(?:` + nvmeBetween + nvmePair + `)*["']?(?:␣+(?:live|connecting|resetting|deleting|dead)\b)?(?:␣+(?:optimized|non-optimized|inaccessible)\b)?`

	// UCX prints "RC QP 0xc82d wqe[0]:" for its own QP, and "[rqpn 0xc45e dlid=206 sl=0]" for the peer's.
	localQP  = newPhrase("rc uc ud dc xrc", `(?:RC|UC|UD|DC[IT]?|XRC)␣+QPN?:?␣+`+pastedNumber+`(?:␣+wqe\[\d+\]:?)?`)
	remoteQP = newPhrase("[rqpn", `\[rqpn␣+`+pastedNumber+`(?:[^\[\]\n]*\])?`)

	gidPhrases = []phrase{
		// ibv_devinfo prints "GID[  3]:		::ffff:192.0.2.1, RoCE v2".
		newPhrase("gid[", `GID\[␣*\d+\]:?␣*`+pastedAddress+`(?:,?␣*(?:IB/)?RoCE␣?v[12]\b)?`),
		newPhrase(nvmeKeys+` traddr nvme +- --traddr "traddr 'traddr`,
			`(?:\+-␣+)?(?:nvme\d+␣+rdma␣+)?(?:`+nvmePair+nvmeBetween+`)*(?:--|["'])?traddr[=:]␣*`+pastedAddress+nvmeEnd),
		newPhrase("host_traddr src_addr", `(?:host_traddr|src_addr)[=:]␣*`+pastedAddress),
	}
	// nvmeDetail is a line of "nvme discover" without an address.
	nvmeDetail = newPhrase(nvmeKeys, nvmePair)
)

// match returns the value and the length of the phrase that s starts with, or 0.
func (ph phrase) match(s string) (value string, length int) {
	if !slices.ContainsFunc(ph.starts, func(start string) bool { return len(s) > len(start) && strings.EqualFold(s[:len(start)], start) }) {
		return "", 0
	}
	switch found := ph.pattern.FindStringSubmatch(s[:min(len(s), longestPhrase)]); {
	case found == nil || len(found[0]) == longestPhrase:
		return "", 0
	case len(found) == 1:
		return "", len(found[0])
	default:
		return found[1], len(found[0])
	}
}

// pasted is match for all the phrases that have such a value.
func (v *valueType) pasted(s string) (value string, length int) {
	for _, ph := range v.phrases {
		if value, length = ph.match(s); length > 0 {
			break
		}
	}
	return value, length
}

// pastedType returns the kind of value that a text starts with, if a tool's words say so.
func pastedType(l lexer) *valueType {
	if slices.Contains([]string{"rqpn", "qp", "qp_num"}, l.next.keyword()) {
		return qpnType
	}
	for _, values := range []*valueType{qpnType, gidType} {
		if _, length := values.pasted(l.rest()); length > 0 {
			return values
		}
	}
	return nil
}
