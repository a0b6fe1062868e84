package joblog

// One log may have both of SPDK's sides.
const (
	target    = "spdk target"
	initiator = "spdk initiator"
)

// spdkController is the tag that newer releases put before an initiator's messages. It has the target's address.
const spdkController = `(?:\[(?:[^\[\] ]*,)?(?P<rgid>[[:xdigit:]:.]*[:.][[:xdigit:]:.]+),cntlid:[^\]]*\] )?`

var spdkForms = []form{
	{program: "spdk", subject: target, marker: "rror on CQ ", pattern: pattern(`[Ee]rror on CQ .{0,200}?\((?P<code>\d+)\): `)},
	{program: "spdk", subject: initiator, marker: "WC error, ", pattern: pattern(spdkController + `WC error, .{0,200}status: \((?P<code>\d+)\)`)},
	{program: "spdk", subject: initiator, marker: "CQ error on Queue Pair", pattern: pattern(`CQ error on Queue Pair .{0,100}\((?P<code>\d+)\): `)},
	{
		program: "spdk", subject: initiator, marker: "but received RDMA_CM_EVENT_",
		pattern: pattern(spdkController + `Expected RDMA_CM_EVENT_\w+ but (?P<status>received RDMA_CM_EVENT_\w+)`),
	},
	{
		program: "spdk", subject: initiator, marker: "CQ transport error", secondary: true,
		pattern: pattern(spdkController + `(?P<status>CQ transport error -?\d+)`),
	},
	// SPDK printed this after any error of a QP, whatever the words say.
	{program: "spdk", subject: initiator, marker: "CQ error, abort", secondary: true, pattern: pattern(`(?P<status>CQ error), abort requests`)},
	{
		program: "spdk", subject: initiator, marker: " in failed state.", status: "the controller has failed", secondary: true,
		pattern: pattern(`\*ERROR\*: (?:ctrlr (?P<rgid>` + gid + `) |` + spdkController + `(?:\[[^\]]*\] )?)in failed state`),
	},
	{
		program: "spdk", subject: target, role: setup, marker: "RDMA Target Listening", learn: (*process).learnOneOf,
		pattern: pattern(`RDMA Target Listening on (?P<lgid>` + gid + `) port (?P<lservice>\d+)`),
	},
	{
		program: "spdk", subject: initiator, role: setup, marker: "Fabrics controller at ", learn: (*process).learnOneOf,
		pattern: pattern(`Fabrics controller at (?P<rgid>` + gid + `):(?P<rservice>\d+):? `),
	},
}
