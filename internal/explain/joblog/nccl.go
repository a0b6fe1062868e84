package joblog

const ncclPeer = `(?P<rsocket>[\w:.-]+)(?:%[\w.-]+)?<\d*>`

var ncclForms = []form{
	{
		program: "nccl", marker: "Got completion ",
		pattern: pattern(`Got completion (?:from peer (?:` + ncclPeer + `|\S*) ?)?with (?:error |status=(?:(?P<status>\w+)\()?)(?P<code>\d+)`),
		extras:  patterns(`localGid ?(?P<lgid>`+gid+`)`, `remoteGids? ?(?P<rgid>`+gid+`)`, ` hca `+device),
	},
}
