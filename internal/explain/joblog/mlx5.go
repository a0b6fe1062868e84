package joblog

const mlx5Function = device + `(?:/(?P<port>\d+))?: ?\w+:\d+:\(pid \d+\): `

// The driver and its library dump a failed completion in hex. Its last 12 bytes have the syndrome, the QPN and an opcode of 0xd or 0xe.
var mlx5Forms = []form{
	{program: "mlx5", kernel: true, opens: true, marker: "WC error: ", pattern: pattern(mlx5Function + `WC error: (?P<code>\d+)`)},
	{program: "mlx5", kernel: true, opens: true, role: detail, marker: "dump error cqe", status: failedCompletion, pattern: pattern(mlx5Function + `dump error cqe`)},
	{
		program: "mlx5", opens: true, marker: "got completion with error:", status: failedCompletion,
		pattern: pattern(`mlx5: (?:host_unknown|(?P<host>` + hostName + `)): got completion with error:`),
	},
	{
		program: "mlx5", role: addition, marker: "00000030: ",
		pattern: pattern(`00000030: (?:\w\w ){7}(?P<syndrome_hex>\w\w) \w\w (?P<lqpn_hex>\w\w \w\w \w\w) (?:\w\w ){3}[de]\w`),
	},
	{
		program: "mlx5", role: addition, marker: "00000000 ",
		pattern: pattern(`00000000 \w{6}(?P<syndrome_hex>\w\w) \w\w(?P<lqpn_hex>\w{6}) \w{6}[de]\w *$`),
	},
	{program: "mlx5", kernel: true, marker: ": Link down", pattern: pattern(`mlx5_core \S+ (?P<status>[\w.-]{1,15}: Link down)`)},
}
