package standin

import "strings"

const (
	mlx5Counters = `rx_write_requests rx_read_requests rx_atomic_requests rx_dct_connect out_of_buffer out_of_sequence
		duplicate_request rnr_nak_retry_err packet_seq_err implied_nak_seq_err local_ack_timeout_err
		resp_local_length_error resp_cqe_error req_cqe_error req_remote_invalid_request req_remote_access_errors
		resp_remote_access_errors resp_cqe_flush_error req_cqe_flush_error roce_adp_retrans roce_adp_retrans_to
		roce_slow_restart roce_slow_restart_cnps roce_slow_restart_trans ` + mlx5DeviceCounters
	// mlx5DeviceCounters are not kept for each function.
	mlx5DeviceCounters = `rp_cnp_ignored rp_cnp_handled np_ecn_marked_roce_packets np_cnp_sent rx_icrc_encapsulated`
	// standardCounters are those of core/sysfs.c.
	standardCounters = `symbol_error link_error_recovery link_downed port_rcv_errors port_rcv_remote_physical_errors
		port_rcv_switch_relay_errors port_xmit_discards port_xmit_constraint_errors port_rcv_constraint_errors
		local_link_integrity_errors excessive_buffer_overrun_errors VL15_dropped port_xmit_data port_rcv_data port_xmit_packets
		port_rcv_packets port_xmit_wait unicast_rcv_packets unicast_xmit_packets multicast_rcv_packets multicast_xmit_packets`
	mlx4Counters = `rq_num_lle sq_num_lle rq_num_lqpoe sq_num_lqpoe rq_num_lpe sq_num_lpe rq_num_wrfe sq_num_wrfe
		sq_num_mwbe sq_num_bre sq_num_rire rq_num_rire sq_num_rae rq_num_rae sq_num_roe sq_num_tree sq_num_rree
		rq_num_rnr sq_num_rnr rq_num_oos sq_num_oos rq_num_dup sq_num_to`
)

// OldMLX5Counters returns, for Port.Counters, those that mlx5 has in Linux 6.1.
func OldMLX5Counters() map[string]uint64 { return driverCounters(mlx5Counters) }

// MLX5Counters returns those of later kernels, which count exceeded retries.
func MLX5Counters() map[string]uint64 {
	return driverCounters(mlx5Counters + " req_transport_retries_exceeded req_rnr_retries_exceeded")
}

// MLX4Counters returns those of a ConnectX-3.
func MLX4Counters() map[string]uint64 { return driverCounters(mlx4Counters) }

func driverCounters(names string) map[string]uint64 {
	files := map[string]uint64{}
	for name := range strings.FieldsSeq(names) {
		files["hw_counters/"+name] = 0
	}
	for name := range strings.FieldsSeq(standardCounters) {
		files["counters/"+name] = 0
	}
	return files
}
