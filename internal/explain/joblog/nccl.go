package joblog

const ncclPeer = `(?P<rsocket>[\w:.-]+)(?:%[\w.-]+)?<\d*>`

// RCCL and the plugins of HPC-X print the same lines.
var ncclForms = []form{
	{
		program: "nccl", role: detail, marker: "Got completion ", quoted: true,
		pattern: pattern(`Got completion (?:from peer (?:` + ncclPeer + `|\S*) ?)?with (?:error |status=(?:\w+\()?)(?P<code>[1-9]\d?)\b`),
		extras:  patterns(`localGid ?(?P<lgid>`+gid+`)`, `remoteGids? ?(?P<rgid>`+gid+`)`, ` hca `+device),
	},
	{
		program: "nccl", marker: "Got CQE with error (", opens: true, status: failedCompletion,
		pattern: pattern(`Got CQE with error \(.{0,200}qp_num=(?P<lqpn>\d+)`),
	},
	{
		// Events such as "port active" are no errors.
		program: "nccl", marker: " async ", quoted: true,
		pattern: pattern(`NET/IB ?: (?:` + device + `:(?P<port>\d+) )?(?:Got (?:non-fatal )?async (?:error )?event|async fatal event)[^:]{0,80}: (?P<status>[A-Za-z ]{1,60} error)`),
	},
	{
		program: "nccl", marker: "Call to ibv_modify_qp", quoted: true,
		pattern: pattern(`Call to (?P<status>ibv_modify_qp failed with (?:error|\d+)(?: [A-Z][a-z]+(?: (?:[a-df-z][a-z]*|e[a-qs-z][a-z]*))*)?)`),
		extras:  patterns(`on dev `+device+`:(?P<port>\d+)`, `local GID (?P<lgid>`+gid+`)`, `remote GID (?P<rgid>`+gid+`)`),
	},
	{
		program: "nccl", marker: "closed by remote peer ", secondary: true, quoted: true,
		pattern: pattern(`(?P<status>Connection closed by remote peer) ` + ncclPeer),
	},
	{
		program: "nccl", marker: "Call to recv from ", secondary: true, quoted: true,
		pattern: pattern(`Call to recv from ` + ncclPeer + ` failed ?: (?P<status>Connection reset by peer)`),
	},
	{
		program: "pytorch", marker: "Watchdog caught collective", status: "a collective operation timed out", secondary: true,
		pattern: pattern(`Watchdog caught collective operation timeout`),
	},
	{
		// The device is known only if there is one.
		program: "nccl", role: setup, marker: "NET/IB : Using",
		pattern: pattern(`NET/IB : Using (?:\[0\]` + device + `:(?P<port>\d+)/\w+ (?:\[RO\])?;|.*;) OOB [\w.-]+:(?P<lsocket>` + gid + `)(?:%[\w.-]+)?<`),
	},
	{
		program: "nccl", role: setup, marker: "INFO Bootstrap",
		pattern: pattern(`INFO Bootstrap ?: Using (?:\[0\])?[\w.-]+:(?P<lsocket>` + gid + `)(?:%[\w.-]+)?<`),
	},
}
