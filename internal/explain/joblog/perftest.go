package joblog

// perftestForms also has the examples of rdma-core, which print their ends in much the same way.
var perftestForms = []form{
	{program: "perftest", marker: " error at ", opens: true, early: true, status: failedCompletion, pattern: pattern(`Completion wi?th error at (?:client|server)`)},
	{program: "perftest", role: detail, early: true, marker: "Failed status ", pattern: pattern(`Failed status (?P<code>\d+): wr_id`)},
	{program: "perftest", marker: "ethernet_read_keys: Couldn", secondary: true, status: "the peer closed its socket", pattern: pattern(`ethernet_read_keys: Couldn't read`)},
	{program: "perftest", role: setup, marker: "Dual-port ", learn: (*process).learnAnew, pattern: pattern(`Dual-port +: \w+ +Device +: ` + device)},
	{
		program: "perftest", role: setup, marker: "local address: LID", learn: (*process).learnLocal,
		pattern: pattern(`local address: LID (?P<llid>\w+),? QPN (?P<lqpn>` + hex + `)`),
	},
	{
		program: "perftest", role: setup, marker: "remote address: LID", learn: (*process).learnRemote,
		pattern: pattern(`remote address: LID (?P<rlid>\w+) QPN (?P<rqpn>` + hex + `)`),
	},
	{program: "perftest", role: setup, marker: "GID: ", learn: (*process).learnGID, pattern: pattern(`\bGID: (?P<lgid_decimal>\d+(?::\d+){15})`)},

	{program: "pingpong", early: true, marker: "Failed status ", pattern: pattern(`Failed status [A-Za-z ]+ \((?P<code>\d+)\) for wr_id`)},
	{
		program: "pingpong", role: setup, marker: "local address:  LID", learn: (*process).learnLocal,
		pattern: pattern(`local address:  LID (?P<llid>\w+), QPN (?P<lqpn>` + hex + `), PSN \w+[,:] GID (?P<lgid>` + gid + `)`),
	},
	{
		program: "pingpong", role: setup, marker: "remote address: LID", learn: (*process).learnRemote,
		pattern: pattern(`remote address: LID (?P<rlid>\w+), QPN (?P<rqpn>` + hex + `), PSN \w+, GID (?P<rgid>` + gid + `)`),
	},

	{program: "rping", marker: "cq completion failed", pattern: pattern(`cq completion failed status (?P<code>\d+)`)},
	{program: "rping", marker: "cma event RDMA_CM", pattern: pattern(`cma event (?P<status>RDMA_CM_EVENT_\w+), error`)},
}
