package joblog

// Open MPI cuts a peer's IP address at its first dot, and what is left names no host.
const openMPIHost = `\d*[A-Za-z][\w.-]*`

// These are of the openib BTL. Over UCX, Open MPI prints UCX's lines.
var openMPIForms = []form{
	{
		program: "openmpi", marker: "error polling ",
		pattern: pattern(`(?:from (?P<host>` + hostName + `) (?:to: (?:(?P<rhost>` + openMPIHost + `)|\S+) )?)?error polling \w+ CQ with status [A-Z ]+ status number (?P<code>\d+)`),
	},
	{
		program: "openmpi", marker: "The InfiniBand retry count", status: statuses[retriesExceeded][0], opens: true, quoted: true,
		pattern: pattern(`The InfiniBand retry count between two MPI`),
	},
	{program: "openmpi", role: addition, marker: "Local host: ", pattern: pattern(`Local host: +(?P<host>` + hostName + `)`)},
	{program: "openmpi", role: addition, marker: "Local device: ", pattern: pattern(`Local device: +` + device)},
	{program: "openmpi", role: addition, marker: "Peer host: ", pattern: pattern(`Peer host: +(?P<rhost>` + openMPIHost + `)`)},
}
