package filter

import (
	"fmt"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/roce"
)

const maxVLAN = 0xfff

// valueType describes the values that a keyword takes.
type valueType struct {
	field   Field
	add     func(into *Test, word string) *Error
	plural  string
	example string
	// labels are the names that logs print ahead of such a value.
	labels  []string
	phrases []phrase
	// limit is the most entries in one filter, or 0 if there is none.
	limit     int
	pastLimit string
}

var (
	qpnType = &valueType{
		field: FieldQPN, add: numbers("QPN", 0xffffff), plural: "QPNs", example: "qpn 0x12,19,100-200",
		labels: []string{"qpn", "qp", "qp_num", "lqpn", "rqpn"}, phrases: []phrase{localQP, remoteQP},
		limit: MaxQPNs, pastLimit: "a range such as 100-200 counts as one",
	}
	gidType = &valueType{
		field: FieldGID, add: addGID, plural: "GIDs", example: "gid 192.0.2.1,fe80::/64",
		labels: []string{"gid", "dgid", "sgid", "localgid", "remotegid", "remotegids", "traddr"}, phrases: gidPhrases,
		limit: MaxGIDs, pastLimit: "a prefix such as 192.0.2.0/24 counts as one",
	}
	netType = &valueType{
		field: FieldGID, add: addNet, plural: gidType.plural, example: "net 192.0.2.0/24,fe80::/64",
		labels: gidType.labels, phrases: gidPhrases,
		limit: MaxGIDs, pastLimit: gidType.pastLimit,
	}
	lqpnType = &valueType{
		field: FieldFlow, add: addLQPN, plural: "local QPNs", example: "lqpn 0x12,19,100-200",
		labels: []string{"lqpn", "qpn", "qp", "qp_num"}, phrases: []phrase{localQP},
		limit: MaxQPNs, pastLimit: qpnType.pastLimit,
	}
	pidType = &valueType{
		field: FieldFlow, add: addPID, plural: "process ids", example: "pid 4242,4243",
		labels: []string{"pid"},
		limit:  MaxQPNs, pastLimit: qpnType.pastLimit,
	}
	nameType = &valueType{
		field: FieldFlow, add: addName, plural: "names", example: `comm ib_write_bw,nvme_rdma,"my job"`,
		limit: maxNames, pastLimit: "use pid",
	}
	lidType = &valueType{
		field: FieldLID, add: numbers("LID", 0xffff), plural: "LIDs", example: "lid 703,0x2c0,1-16",
		labels: []string{"lid", "slid", "dlid"},
	}
	psnType = &valueType{
		field: FieldPSN, add: addPSN, plural: "PSNs", example: "psn 140-143,0xabcdef",
		labels: []string{"psn", "sq-psn", "rq-psn", "sq_psn", "rq_psn"},
		limit:  MaxQPNs, pastLimit: qpnType.pastLimit,
	}
	opcodeType = &valueType{field: FieldOpcode, add: addOperation, plural: "operations", example: "op send,write,read,atomic,ack,0x81"}
)

// keywords are the tests that take values.
var keywords = map[string]*valueType{
	"qpn":  qpnType,
	"gid":  gidType,
	"host": gidType,
	"net":  netType,
	"lid":  lidType,
	"psn":  psnType,
	"op":   opcodeType,
	"lqpn": lqpnType,
	"pid":  pidType,
	"comm": nameType,
	"vlan": {field: FieldVLAN, add: numbers("VLAN id", maxVLAN), plural: "VLAN ids", example: "vlan 100,200"},
	"dscp": {field: FieldTrafficClass, add: addDSCP, plural: "DSCPs", example: "dscp 26,48"},
	"pkey": {field: FieldPKey, add: numbers("partition key", 0xffff), plural: "partition keys", example: "pkey 0xffff,0x7fff"},
}

// flags are the tests that take none.
var flags = map[string]Test{
	"nak":  {Field: FieldSyndrome, Ranges: bytesWhere(roce.Syndrome.IsNAK)},
	"rnr":  {Field: FieldSyndrome, Ranges: bytesWhere(roce.Syndrome.IsRNR)},
	"cnp":  {Field: FieldOpcode, Ranges: bytesWhere(roce.Opcode.IsCNP)},
	"cm":   {Field: FieldCM, Ranges: []Range{{1, 1}}},
	"ce":   {Field: FieldTrafficClass, Ranges: bytesWhere(func(class uint8) bool { return class&3 == 3 })},
	"pfc":  {Field: FieldPause},
	"v1":   {Field: FieldVersion, Ranges: []Range{{1, 1}}},
	"v2":   {Field: FieldVersion, Ranges: []Range{{2, 2}}},
	"vlan": {Field: FieldVLAN, Ranges: []Range{{0, maxVLAN}}},
}

// directions give the field that an address stands for after them.
var directions = map[string]map[*valueType]Field{
	"src": {gidType: FieldSrcGID, netType: FieldSrcGID, lidType: FieldSrcLID},
	"dst": {gidType: FieldDstGID, netType: FieldDstGID, lidType: FieldDstLID},
}

var families = map[string][]Range{
	"send":   opcodesOf(roce.FamilySend),
	"write":  opcodesOf(roce.FamilyWrite),
	"read":   opcodesOf(roce.FamilyRead),
	"atomic": opcodesOf(roce.FamilyAtomic),
	"ack":    opcodesOf(roce.FamilyAck),
}

func opcodesOf(family roce.Family) []Range {
	return bytesWhere(func(opcode roce.Opcode) bool { return opcode.Family() == family })
}

func bytesWhere[T ~uint8](holds func(T) bool) []Range {
	var test Test
	for value := range uint32(256) {
		if holds(T(value)) {
			test.Ranges = append(test.Ranges, Range{value, value})
		}
	}
	test.normalize()
	return test.Ranges
}

func addOperation(into *Test, word string) *Error {
	name := strings.ToLower(word)
	if ranges, ok := families[name]; ok {
		into.Ranges = append(into.Ranges, ranges...)
		return nil
	}
	if _, ok := flags[name]; ok {
		return problem(fmt.Sprintf("write %q without op", name), "%q is a test of its own", name)
	}
	if isHex(name) || name != "" && isDecimal(name[:1]) {
		return numbers("opcode", 0xff)(into, word)
	}
	err := problem("", "unknown operation %s", text.Quote(word))
	if nearest, ok := text.Nearest(strings.TrimPrefix(name, "rdma_"), sortedKeys(families)); ok {
		err.Suggestion = didYouMean(nearest)
	}
	return err
}

// addPSN lets a range run across the wrap. One that would then take in most PSNs was written backwards by mistake.
func addPSN(into *Test, word string) *Error {
	const largest = 0xffffff
	r, err := parseRange(word, "PSN", largest)
	if err == nil {
		into.Ranges = append(into.Ranges, r)
	} else if r.First > r.Last+largest/2 {
		into.Ranges, err = append(into.Ranges, Range{r.First, largest}, Range{0, r.Last}), nil
	}
	return err
}

func addDSCP(into *Test, word string) *Error {
	r, err := parseRange(word, "DSCP", 63)
	if err == nil {
		into.Ranges = append(into.Ranges, Range{r.First << 2, r.Last<<2 | 3})
		return nil
	}
	// NCCL, UCX and perftest are configured with the whole byte.
	if class, notClass := parseNumber(word, "traffic class", 0xff); notClass == nil {
		err.Suggestion = fmt.Sprintf("traffic class %d is dscp %d", class, class>>2)
	}
	return err
}
