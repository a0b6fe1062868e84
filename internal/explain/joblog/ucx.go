package joblog

// The peer of an RC QP is written with =, and that of a DC or UD request without.
var ucxPeer = patterns(`\[rqpn (?P<rqpn>`+hex+`)`, `\b[dr]lid[= ](?P<rlid>\d+)`, ` dgid[= ](?P<rgid>`+gid+`)`)

const ucxPort = device + `:(?P<port>\d+)`

var ucxForms = []form{
	{
		program: "ucx", marker: "(synd 0x", opens: true,
		pattern: pattern(`Error on (?:` + ucxPort + ` )?QP (?P<lqpn>` + hex + `) wqe\[\d+\]: [\w -]+ \(synd (?P<syndrome>` + hex + `)`),
	},
	{
		program: "ucx", marker: "(synd 0x", opens: true, status: failedCompletion,
		pattern: pattern(` on ` + ucxPort + `(?:/\w+)? \(synd (?P<syndrome>` + hex + `)`),
		extras:  append(patterns(` QP (?P<lqpn>`+hex+`) wqe`), ucxPeer...),
	},
	{
		program: "ucx", marker: "retry count exceeded", opens: true,
		pattern: pattern(`(?P<status>(?:Transport|Receive-no-ready) retry count exceeded)(?: on ` + ucxPort + `)?`),
	},
	{
		program: "ucx", marker: "end completion with error: ", opens: true,
		pattern: pattern(`[Ss]end completion with error: (?P<status>` + statusWords() + `)`),
		extras:  append(patterns(`\[qpn (?P<lqpn>`+hex+`)`), ucxPeer...),
	},
	{program: "ucx", role: detail, marker: " wqe[", status: failedCompletion, pattern: pattern(`QP (?P<lqpn>` + hex + `) wqe\[`), extras: ucxPeer},
	{program: "ucx", role: addition, marker: "[rqpn 0x", pattern: pattern(`\[rqpn `), extras: ucxPeer},
	{
		program: "ucx", marker: "IB Async event on ",
		pattern: pattern(`IB Async event on ` + device + `: (?P<status>[A-Za-z ]{1,60} error)(?: on QPN (?P<lqpn>` + hex + `)| on port (?P<port>\d+))?`),
	},
	{
		program: "ucx", marker: "ibv_create_ah(", status: "ibv_create_ah failed",
		pattern: pattern(`ibv_create_ah\([^)]*\).{0,60} failed`), extras: append(patterns(` on `+device+` failed`), ucxPeer...),
	},
	{program: "ucx", marker: "unhandled timeout error", pattern: pattern(`UD endpoint .{0,200}(?P<status>unhandled timeout error)`)},
	{
		program: "ucx", marker: "will not be handled", secondary: true,
		pattern: pattern(`error '(?P<status>[^']{1,60})' on (?:rc|dc|ud)\w*/` + ucxPort + ` will not be handled`),
	},
	// With a handler for errors, UCX keeps the completion to itself, and this is all that a program can print.
	{program: "ucx", marker: "Endpoint timeout", pattern: pattern(`(?P<status>Endpoint timeout)`)},
}
