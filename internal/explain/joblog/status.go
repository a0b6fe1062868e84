package joblog

import "strings"

const flushed = 5

// statuses has the names of each ibv_wc_status, by number: libibverbs' words, its constant without IBV_WC_, and then
// what the kernel, UCX and Open MPI call it, where that differs.
var statuses = [...][]string{
	1:  {"local length error", "LOC_LEN_ERR", "Local length"},
	2:  {"local QP operation error", "LOC_QP_OP_ERR", "Local QP operation"},
	3:  {"local EE context operation error", "LOC_EEC_OP_ERR"},
	4:  {"local protection error", "LOC_PROT_ERR", "Local protection"},
	5:  {"Work Request Flushed Error", "WR_FLUSH_ERR", "WR flushed", "WR flushed because QP in error state"},
	6:  {"memory management operation error", "MW_BIND_ERR", "Memory window bind", "memory bind operation error"},
	7:  {"bad response error", "BAD_RESP_ERR", "Bad response"},
	8:  {"local access error", "LOC_ACCESS_ERR", "Local access"},
	9:  {"remote invalid request error", "REM_INV_REQ_ERR", "Invalid request", "invalid request error", "Remote invalid request"},
	10: {"remote access error", "REM_ACCESS_ERR", "Remote access"},
	11: {"remote operation error", "REM_OP_ERR", "Remote OP", "Remote QP", "Remote operation"},
	12: {"transport retry counter exceeded", "RETRY_EXC_ERR", "Transport retry count exceeded"},
	13: {"RNR retry counter exceeded", "RNR_RETRY_EXC_ERR", "Receive-no-ready retry count exceeded", "RNR retry count exceeded"},
	14: {"local RDD violation error", "LOC_RDD_VIOL_ERR"},
	15: {"remote invalid RD request", "REM_INV_RD_REQ_ERR"},
	16: {"aborted error", "REM_ABORT_ERR", "Remote side aborted", "operation aborted"},
	17: {"invalid EE context number", "INV_EECN_ERR"},
	18: {"invalid EE context state", "INV_EEC_STATE_ERR"},
	19: {"fatal error", "FATAL_ERR"},
	20: {"response timeout error", "RESP_TIMEOUT_ERR"},
	21: {"general error", "GENERAL_ERR", "Generic"},
}

// syndromes gives the status for the syndrome of an mlx5 completion.
var syndromes = map[uint32]int{0x1: 1, 0x2: 2, 0x4: 4, 0x5: 5, 0x6: 6, 0x10: 7, 0x11: 8, 0x12: 9, 0x13: 10, 0x14: 11, 0x15: 12, 0x16: 13, 0x22: 16}

// setCode sets the status by its number, if that is an error's.
func (c *Clue) setCode(code int) {
	if 0 < code && code < len(statuses) {
		c.Status, c.Completion, c.Secondary = statuses[code][0], true, code == flushed
	}
}

// setStatus sets the status by any of its names. Other words stay as they are.
func (c *Clue) setStatus(words string) {
	name := strings.TrimPrefix(strings.TrimPrefix(words, "IBV_WC_"), "IB_WC_")
	for code, names := range statuses {
		for _, known := range names {
			if strings.EqualFold(name, known) {
				c.setCode(code)
				return
			}
		}
	}
	if !c.Completion {
		c.Status = words
	}
}
