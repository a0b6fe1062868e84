package joblog

const nvmeController = `nvme (?P<subject>nvme\d+): `

// The program is "nvme" or "nvmet" where NVMe over TCP prints the same line.
var kernelForms = []form{
	{program: "nvme_rdma", kernel: true, marker: " for CQE ", pattern: pattern(nvmeController + `\w+ for CQE .{0,40}failed with status [\w ]+ \((?P<code>\d+)\)`)},
	{program: "nvmet_rdma", subject: "nvmet", kernel: true, marker: " for CQE ", pattern: pattern(`nvmet_rdma: [\w ]+ for CQE .{0,40}failed with status [\w ]+ \((?P<code>\d+)\)`)},
	{
		// The driver for PCIe goes on after "timeout", and that for TCP names a type before the opcode.
		program: "nvme_rdma", kernel: true, marker: " QID ", status: "a command timed out",
		pattern: pattern(nvmeController + `I/O (?:tag )?\d+ (?:\([^)]*\) (?:opcode \S+ \([^)]*\) )?)?QID \d+ timeout *(?:$|"|\\n)`),
	},
	{program: "nvme_rdma", kernel: true, marker: "Connect rejected: ", pattern: pattern(nvmeController + `(?P<status>Connect rejected: status \d+ \([^)]{0,60}\)(?: nvme status \d+ \([^)]{0,60}\))?)`)},
	{program: "nvme_rdma", kernel: true, marker: "rdma connection est", pattern: pattern(nvmeController + `(?P<status>rdma connection establishment failed \(-?\d+\))`)},
	{program: "nvme_rdma", kernel: true, marker: "got bad command_id", pattern: pattern(nvmeController + `(?P<status>got bad command_id) \S+ on QP (?P<lqpn>` + hex + `)`)},
	{program: "nvme", kernel: true, secondary: true, marker: "starting error recovery", pattern: pattern(nvmeController + `(?P<status>starting error recovery)`)},
	{program: "nvme", kernel: true, secondary: true, marker: "nvme_keep_alive_end_io", status: "a keep-alive failed", pattern: pattern(nvmeController + `failed nvme_keep_alive_end_io`)},
	{program: "nvme", kernel: true, secondary: true, marker: "econnecting in ", status: "reconnecting", pattern: pattern(nvmeController + `[Rr]econnecting in \d+`)},
	{program: "nvmet", kernel: true, marker: "keep-alive timer (", status: "a keep-alive timer expired", pattern: pattern(`nvmet: .{0,40}keep-alive timer \(\d+ seconds\) expired`)},
	{
		program: "nvme", role: setup, marker: "new ctrl: NQN", learn: (*process).learnAnew,
		pattern: pattern(nvmeController + `new ctrl: NQN ".*", addr \[?(?P<rgid>` + gid + `)(?:%\d+)?\]?:(?P<rservice>\d+)`),
	},
	{
		program: "nvmet", role: setup, marker: "nvmet_rdma: enabling port", learn: (*process).learnOneOf,
		pattern: pattern(`enabling port \d+ \(\[?(?P<lgid>` + gid + `)\]?:(?P<lservice>\d+)\)`),
	},
	// The next controller takes the same name.
	{program: "nvme", role: setup, marker: "Removing ctrl", learn: (*process).learnAnew, pattern: pattern(nvmeController + `Removing ctrl`)},
}
