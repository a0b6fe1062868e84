package joblog

var ucxPeer = patterns(`\[rqpn (?P<rqpn>`+hex+`)`, ` [dr]lid[= ](?P<rlid>\d+)`, ` dgid[= ](?P<rgid>`+gid+`)`)

var ucxForms = []form{
	{
		program: "ucx", marker: "(synd 0x",
		pattern: pattern(` on ` + device + `:(?P<port>\d+)(?:/\w+)? \(synd (?P<syndrome>` + hex + `)`),
		extras:  append(patterns(` QP (?P<lqpn>`+hex+`) wqe`), ucxPeer...),
	},
	{program: "ucx", role: detail, marker: " wqe[", pattern: pattern(`QP (?P<lqpn>` + hex + `) wqe\[`), extras: ucxPeer},
}
