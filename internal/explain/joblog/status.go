package joblog

import (
	"slices"
	"strings"
)

const (
	flushed         = 5
	retriesExceeded = 12
	// failedCompletion stands for a status that a later line should give.
	failedCompletion = "a completion failed"
)

// statuses has the names of each ibv_wc_status, by number: libibverbs' words, its constant without IBV_WC_, and then
// what UCX calls it, where no syndrome may follow.
var statuses = [...][]string{
	1:  {"local length error", "LOC_LEN_ERR"},
	2:  {"local QP operation error", "LOC_QP_OP_ERR"},
	3:  {"local EE context operation error", "LOC_EEC_OP_ERR"},
	4:  {"local protection error", "LOC_PROT_ERR"},
	5:  {"Work Request Flushed Error", "WR_FLUSH_ERR"},
	6:  {"memory management operation error", "MW_BIND_ERR"},
	7:  {"bad response error", "BAD_RESP_ERR"},
	8:  {"local access error", "LOC_ACCESS_ERR"},
	9:  {"remote invalid request error", "REM_INV_REQ_ERR"},
	10: {"remote access error", "REM_ACCESS_ERR"},
	11: {"remote operation error", "REM_OP_ERR"},
	12: {"transport retry counter exceeded", "RETRY_EXC_ERR", "Transport retry count exceeded"},
	13: {"RNR retry counter exceeded", "RNR_RETRY_EXC_ERR", "Receive-no-ready retry count exceeded"},
	14: {"local RDD violation error", "LOC_RDD_VIOL_ERR"},
	15: {"remote invalid RD request", "REM_INV_RD_REQ_ERR"},
	16: {"aborted error", "REM_ABORT_ERR"},
	17: {"invalid EE context number", "INV_EECN_ERR"},
	18: {"invalid EE context state", "INV_EEC_STATE_ERR"},
	19: {"fatal error", "FATAL_ERR"},
	20: {"response timeout error", "RESP_TIMEOUT_ERR"},
	21: {"general error", "GENERAL_ERR"},
}

// syndromes gives the status for the syndrome of an mlx5 completion.
var syndromes = map[uint32]int{0x1: 1, 0x2: 2, 0x4: 4, 0x5: 5, 0x6: 6, 0x10: 7, 0x11: 8, 0x12: 9, 0x13: 10, 0x14: 11, 0x15: 12, 0x16: 13, 0x22: 16}

// statusWords is a pattern for libibverbs' words.
func statusWords() string {
	var words []string
	for _, names := range statuses[1:] {
		words = append(words, names[0])
	}
	return strings.Join(words, "|")
}

// otherForms take any line with the name of a status that a connection can fail with, whoever printed it.
func otherForms() (all []form) {
	for _, code := range []int{13, retriesExceeded, 11, 10, 9, 4, flushed} {
		for _, name := range statuses[code][:2] {
			all = append(all, form{marker: name, pattern: pattern(`(?P<status>` + name + `)`)})
		}
	}
	return all
}

// setCode sets the status by its number, if that is an error's.
func (c *Clue) setCode(code int) {
	if 0 < code && code < len(statuses) {
		c.Status, c.Completion, c.Secondary = statuses[code][0], true, code == flushed
	}
}

// setStatus sets the status by any of its names. Other words stay as they are.
func (c *Clue) setStatus(words string) {
	c.Status = words
	c.setCode(slices.IndexFunc(statuses[:], func(names []string) bool { return slices.Contains(names, words) }))
}
