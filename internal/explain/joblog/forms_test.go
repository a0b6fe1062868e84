package joblog

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

var now = time.Date(2027, 1, 2, 9, 0, 0, 0, time.UTC)

const retries = "transport retry counter exceeded"

func read(t testing.TB, s string) *Log {
	t.Helper()
	log, err := Read(strings.NewReader(s), now)
	if err != nil {
		t.Fatal(err)
	}
	return log
}

func summaries(log *Log) (all []string) {
	for _, c := range log.Clues {
		all = append(all, c.Summary())
	}
	return all
}

func expect(t *testing.T, input string, want ...string) {
	t.Helper()
	if got := summaries(read(t, input)); !slices.Equal(got, want) {
		t.Errorf("%s\n got: %s\nwant: %s", input[:min(len(input), 2000)], strings.Join(got, "\n      "), strings.Join(want, "\n      "))
	}
}

// samples are written after the programs' format strings, with values of our own. Each is one error.
var samples = []struct{ log, want string }{
	{"gpu1:946:988 [0] transport/net_ib.cc:839 NCCL WARN NET/IB : Got completion with error 12, opcode 1, len 0, vendor err 129",
		"nccl: " + retries + ", on gpu1, pid 946"},
	{"gpu1:946:988 [3] transport/net_ib.cc:1192 NCCL WARN NET/IB : Got completion from peer 198.51.100.2<45678> with error 12, opcode 0, len 0, vendor err 129 (Recv)",
		"nccl: " + retries + ", on gpu1, pid 946, to TCP address 198.51.100.2"},
	{"gpu1:946:988 [3] transport/net_ib.cc:1295 NCCL WARN NET/IB : Got completion from peer gpu2.example<45678> with error 10, opcode 0, len 0, vendor err 136 (Send) localGid ::ffff:192.0.2.1 remoteGid ::ffff:192.0.2.2",
		"nccl: remote access error, on gpu1, pid 946, from 192.0.2.1 to gpu2.example 192.0.2.2"},
	{"gpu-1.example:946:988 [5] transport/net_ib.cc:2244 NCCL WARN NET/IB: Got completion from peer fe80::7%eth0<50854> with status=5 opcode=31245 len=0 vendor err 249 (Recv) localGid fe80::1 remoteGidsfe80::2 hca mlx5_9",
		"nccl: Work Request Flushed Error, on gpu-1.example mlx5_9, pid 946, from fe80::1 to fe80::2 (TCP address fe80::7) (follows from another error)"},
	{"[2026-10-23 11:51:15] gpu1:946:988 [0] ib_plugin.c:2033 NCCL WARN NET/IB: Got completion from peer 198.51.100.2<60030> with status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0) reqSize=16 vendor_err=129 req_type=Recv localGid ::ffff:192.0.2.1 remoteGids::ffff:192.0.2.2 hca rocep1s0f0",
		"nccl: " + retries + ", at 2026-10-23 11:51:15.000 UTC, on gpu1 rocep1s0f0, pid 946, from 192.0.2.1 to 192.0.2.2 (TCP address 198.51.100.2)"},
	{"gpu1:946:988 [0] p2p.cc:900 NCCL WARN NET/IB: ncclIbTest: Got CQE with error (devIndex=0, req=0x7f00, comm=0x7f10 (send), wr_id=3, qp_num=4660)\n" +
		"gpu1:946:988 [0] p2p.cc:700 NCCL WARN NET/IB: Got completion from peer 198.51.100.2<60030> with status=IBV_WC_RNR_RETRY_EXC_ERR(13) opcode=IBV_WC_SEND(0) vendor_err=135  hca mlx5_0",
		"nccl: RNR retry counter exceeded, on gpu1 mlx5_0, pid 946, from QP 0x1234 to TCP address 198.51.100.2"},
	{"gpu1:946:990 [0] transport/net_ib.cc:100 NCCL WARN NET/IB : Got async event : port error", "nccl: port error, on gpu1, pid 946"},
	{"gpu1:946:990 [0] net_ib.cc:200 NCCL WARN NET/IB : mlx5_1:1 Got non-fatal async event: port error(10)", "nccl: port error, on gpu1 mlx5_1 port 1, pid 946"},
	{"gpu1:946:990 [0] net_ib.cc:200 NCCL WARN NET/IB : mlx5_5:1 async fatal event on QP (0x7f00): local access violation work queue error",
		"nccl: local access violation work queue error, on gpu1 mlx5_5 port 1, pid 946"},
	{"gpu1:946:990 [5] ibvwrap.c:262 NCCL WARN Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_2:1, curr state INIT, next state RTR, local GID index 3, local GID ::ffff:192.0.2.1, remote GID ::ffff:192.0.2.2",
		"nccl: ibv_modify_qp failed with 110 Connection timed out, on gpu1 mlx5_2 port 1, pid 946, from 192.0.2.1 to 192.0.2.2"},
	{"gpu1:946:990 [0] misc/socket.cc:30 NCCL WARN socketProgressOpt: Call to recv from 198.51.100.2<52035> failed : Connection reset by peer",
		"nccl: Connection reset by peer, on gpu1, pid 946, to TCP address 198.51.100.2 (follows from another error)"},
	{"gpu1:946:990 [0] misc/socket.cc:49 NCCL WARN socketProgress: Connection closed by remote peer gpu2<1234>",
		"nccl: Connection closed by remote peer, on gpu1, pid 946, to gpu2 (follows from another error)"},

	{"[n1:6807 :0:6807] ib_mlx5_log.c:115  FATAL: Error on mlx5_3:1 QP 0xe6d7 wqe[7821]: Transport retry count exceeded (synd 0x15 vend 0x81) opcode SEND",
		"ucx: " + retries + ", on n1 mlx5_3 port 1, pid 6807, from QP 0xe6d7"},
	{"[n1:4817:0:4817] ib_mlx5_log.c:179  Transport retry count exceeded on mlx5_12:1/IB (synd 0x15 vend 0x81 hw_synd 0/0)\n" +
		"[n1:4817:0:4817] ib_mlx5_log.c:179  RC QP 0xc82d wqe[0]: RDMA_READ s-- [rva 0x555e73f rkey 0x204c00] [va 0x470c5bf len 65 lkey 0x206a00] [rqpn 0xc45e dlid=206 sl=0 port=1 src_path_bits=0]",
		"ucx: " + retries + ", on n1 mlx5_12 port 1, pid 4817, from QP 0xc82d to LID 206 QP 0xc45e"},
	{"[1798844598.093615] [n1:217  :0]     ib_mlx5_log.c:177  UCX  ERROR Remote access on mlx5_bond_0:1/RoCE (synd 0x13 vend 0x88 hw_synd 0/0)\n" +
		"[1798844598.093615] [n1:217  :0]     ib_mlx5_log.c:177  UCX  ERROR RC QP 0x169 wqe[3]: SEND s-- [inl len 10] [rqpn 0x16a dlid=49152 sl=0 port=1 src_path_bits=0 dgid=::ffff:192.0.2.2 sgid_index=3 traffic_class=0]",
		"ucx: remote access error, at 2027-01-01 23:03:18.093 UTC, on n1 mlx5_bond_0 port 1, pid 217, from QP 0x169 to 192.0.2.2 QP 0x16a"},
	{"[n1:24113:0:24113] ib_mlx5_log.c:143  Transport retry count exceeded on mlx5_0:1/RoCE (synd 0x15 vend 0x81 hw_synd 0/0)\n" +
		"[n1:24113:0:24113] ib_mlx5_log.c:143  DCI QP 0x1510 wqe[0]: SEND s-e [rqpn 0x223a4 rmac 02:00:00:00:00:02 sgix 0 dgid fe80::2 tc 0] [inl len 18]",
		"ucx: " + retries + ", on n1 mlx5_0 port 1, pid 24113, from QP 0x1510 to fe80::2 QP 0x223a4"},
	{"[n1:24113:0:24113] ib_mlx5_log.c:143  DCI QP 0xd16 wqe[6168]: SEND s-e [rqpn 0x17de rlid 1037] [inl len 61]",
		"ucx: a completion failed, on n1, pid 24113, from QP 0xd16 to LID 1037 QP 0x17de"},
	{"Transport retry count exceeded on mlx5_3:1/IB", "ucx: " + retries + ", on mlx5_3 port 1"},
	{"[1798844598.093615] [n1:217:a]  ib_device.c:514  UCX  ERROR IB Async event on mlx5_1: invalid request local work queue error on QPN 0x1ac",
		"ucx: invalid request local work queue error, at 2027-01-01 23:03:18.093 UTC, on n1 mlx5_1, pid 217, from QP 0x1ac"},
	{"[n1:217:0] ib_device.c:1329 UCX  ERROR ibv_create_ah(dlid=49152 sl=0 port=1 src_path_bits=0 dgid=::ffff:192.0.2.2 sgid_index=3 traffic_class=0) for DC ep create on mlx5_0 failed: Connection timed out",
		"ucx: ibv_create_ah failed, on n1 mlx5_0, pid 217, to 192.0.2.2"},

	{"[[31705,1],77][btl_openib_component.c:2951:handle_wc] from n1 to: n2 error polling LP CQ with status RETRY EXCEEDED ERROR status number 12 for wr_id 294230912 opcode 1  vendor error 129 qp_idx 1",
		"openmpi: " + retries + ", on n1, to n2"},
	{"The InfiniBand retry count between two MPI processes has been\nexceeded.\n\n  Local host:   n1\n  Local device: mlx4_0\n  Peer host:    192",
		"openmpi: " + retries + ", on n1 mlx4_0"},

	{"[2026-01-17 16:00:36.818699] rdma.c:2651:nvmf_rdma_listen: *NOTICE*: *** NVMe/RDMA Target Listening on 192.0.2.2 port 4420 ***\n" +
		"[2026-01-17 16:00:36.918699] rdma.c:2651:nvmf_rdma_listen: *NOTICE*: *** NVMe/RDMA Target Listening on 192.0.2.2 port 4421 ***\n" +
		"[2026-01-17 16:03:57.637929] rdma.c:3769:nvmf_rdma_log_wc_status: *ERROR*: Error on CQ 0x20155a0, (qp state 1 ibv_state 6) request 0x139974757082280, type DATA, status: (12): transport retry counter exceeded",
		"spdk: " + retries + ", at 2026-01-17 16:03:57.637 UTC, from 192.0.2.2"},
	{"Attached to NVMe over Fabrics controller at 192.0.2.2:4420: nqn.2026-01.test.example:a\n" +
		"nvme_rdma.c:2283:nvme_rdma_cq_process_completions: *ERROR*: CQ error on Queue Pair 0x7f5e08000d30, Response Index 140041837885990 (12): transport retry counter exceeded",
		"spdk: " + retries + ", to 192.0.2.2 port 4420"},
	{"[2026-01-17 16:03:57.637929] nvme_rdma.c:2500:nvme_rdma_log_wc_status: *ERROR*: WC error, qid 1, qp state 5, request 0x35184374498848 type 1, status: (4): local protection error",
		"spdk: local protection error, at 2026-01-17 16:03:57.637 UTC"},
	{"[2026-01-17 16:03:57.637929] nvme_rdma.c:2500:nvme_rdma_log_wc_status: *ERROR*: [nqn.2026-01.test.example:h,nqn.2026-01.test.example:a,192.0.2.2,cntlid:1,qid:1,qpair:0x2000,ENABLED] WC error, qp state 5, request 0x351 type 1, status: (12): transport retry counter exceeded",
		"spdk: " + retries + ", at 2026-01-17 16:03:57.637 UTC, to 192.0.2.2"},
	{"nvme_ctrlr.c: 707:nvme_ctrlr_fail: *ERROR*: ctrlr 192.0.2.2 in failed state.", "spdk: the controller has failed, to 192.0.2.2 (follows from another error)"},
	{"nvme_rdma.c: 421:nvme_rdma_validate_cm_event: *ERROR*: Expected RDMA_CM_EVENT_ESTABLISHED but received RDMA_CM_EVENT_REJECTED (8) from CM event channel (status = 8)",
		"spdk: received RDMA_CM_EVENT_REJECTED"},

	{"Dec 31 23:00:00 db1 kernel: nvme nvme1: new ctrl: NQN \"nqn.2026-01.test.example:a\", addr [2001:db8::2]:4420\n" +
		"Dec 31 23:00:01 db1 kernel: nvme nvme2: new ctrl: NQN \"nqn.2026-01.test.example:a\", addr 192.0.2.3:4420\n" +
		"Dec 31 23:00:02 db2 kernel: nvme nvme1: new ctrl: NQN \"nqn.2026-01.test.example:a\", addr 192.0.2.4:4420\n" +
		"Jan  1 00:00:05 db1 kernel: [ 1148.124063] nvme nvme1: SEND for CQE 0x00000000c3720180 failed with status transport retry counter exceeded (12)",
		"nvme_rdma: " + retries + ", at 2027-01-01 00:00:05.000 UTC, on db1, to 2001:db8::2 port 4420"},
	{"[   10.000001] nvme nvme0: new ctrl: NQN \"nqn.2014-08.org.nvmexpress.discovery\", addr 192.0.2.9:4420\n" +
		"[   10.000002] nvme nvme0: Removing ctrl: NQN \"nqn.2014-08.org.nvmexpress.discovery\"\n" +
		"[   11.500000] nvme nvme0: Connect rejected: status 8 (invalid service ID).",
		"nvme_rdma: Connect rejected: status 8 (invalid service ID), 11.500 s after boot"},
	{"2026-12-30T08:00:00.250000+09:00 db1 kernel: nvme nvme3: I/O 17 QID 2 timeout", "nvme_rdma: a command timed out, at 2026-12-29 23:00:00.250 UTC, on db1"},
	{"[51370.390000] nvmet_rdma: RDMA WRITE for CQE failed with status transport retry counter exceeded (12).", "nvmet_rdma: " + retries + ", 51370.390 s after boot"},
	{"[51390.065641] mlx5_0:dump_cqe:262:(pid 0): dump error cqe\n[51390.065644] 00000000 00000000 00000000 00000000\n[51390.065648] 00000000 08007806 250003ab 02b9dcd2",
		"mlx5: memory management operation error, 51390.066 s after boot, on mlx5_0, from QP 0x3ab"},
	{"[51390.065641] infiniband mlx5_1: dump_cqe:273:(pid 0): WC error: 10, Message: remote access error\n" +
		"[51390.065648] cqe_dump: 00000030: 00 00 00 00 00 00 88 13 08 00 01 35 00 00 27 d2",
		"mlx5: remote access error, 51390.066 s after boot, on mlx5_1, from QP 0x135"},
	{"mlx5: n1: got completion with error:\n00000000 00000000 00000000 00000000\n00000000 00008716 0a001f8e 000027d2",
		"mlx5: RNR retry counter exceeded, on n1, from QP 0x1f8e"},

	{" local address: LID 0x0c QPN 0x0111 PSN 0xf912bc\n local address: LID 0x0c QPN 0x0112 PSN 0xf912bd\n" +
		" remote address: LID 0x10 QPN 0x0211 PSN 0x3b4e8\n remote address: LID 0x10 QPN 0x0212 PSN 0x3b4e9\n Completion with error at client\n Failed status 12: wr_id 1 syndrom 0x81",
		"perftest: " + retries + ", from LID 12 to LID 16"},
	{" local address: LID 0000 QPN 0x0011 PSN 0xf912bc\n GID: 32:01:13:00:00:00:00:00:00:00:00:00:00:00:00:17\n Failed status 13: wr_id 1 syndrom 0x87",
		"perftest: RNR retry counter exceeded, from 2001:d00::11 QP 0x11"},

	{"E1231 10:00:00.123456  2024 worker_pool.cpp:281] Process failed for slice (local_nic: mlx5_2, peer_nic: 192.0.2.2:12001@mlx5_2): transport retry counter exceeded",
		retries + ", at 2026-12-31 10:00:00.123 UTC, on mlx5_2, 192.0.2.2"},
}

func TestForms(t *testing.T) {
	for _, sample := range samples {
		expect(t, sample.log, sample.want)
	}
}

func TestRealLogs(t *testing.T) {
	const (
		follows = " (follows from another error)"
		nvmeTo  = ", to 192.0.2.2 port 4420"
	)
	nvme := func(timeout, keepAlive, reconnect, expired string) []string {
		return []string{"nvme_rdma: a command timed out, " + timeout + nvmeTo, "nvmet: a keep-alive timer expired, " + expired + ", from 192.0.2.2 port 4420",
			"nvme: starting error recovery, " + timeout + nvmeTo + follows, "nvme: a keep-alive failed, " + keepAlive + nvmeTo + follows, "nvme: reconnecting, " + reconnect + nvmeTo + follows}
	}
	about := func(s string) string { return "at about 2027-01-01 23:03:" + s + " UTC" }
	for name, want := range map[string][]string{
		"ib_write_bw.client":      {"perftest: " + retries + ", on rxe0, from 192.0.2.1 QP 0x11 to 192.0.2.2 QP 0x11"},
		"ib_write_bw.server":      {"perftest: the peer closed its socket, on rxe1, from 192.0.2.2 QP 0x11 to 192.0.2.1 QP 0x11" + follows},
		"ibv_rc_pingpong.client":  {"pingpong: " + retries + ", from 192.0.2.1 QP 0x13 to 192.0.2.2 QP 0x13"},
		"rping.client":            {"rping: " + retries},
		"ucx_perftest.client":     {"ucx: " + retries + ", on node-a, pid 171, from QP 0x15 to 192.0.2.2 QP 0x15"},
		"ucx_perftest-tag.client": {"ucx: Endpoint timeout, at 2027-01-01 23:03:18.093 UTC, on node-a, pid 217"},
		"nvme.dmesg":              nvme("161.953 s after boot", "161.978 s after boot", "161.980 s after boot", "164.757 s after boot"),
		"nvme.dmesg-T":            nvme(about("32.000"), about("32.000"), about("32.000"), about("35.000")),
		"nvme.dmesg-iso":          nvme(about("32.952"), about("32.977"), about("32.979"), about("35.756")),
	} {
		data, err := os.ReadFile(filepath.Join("testdata", name+".log"))
		if err != nil {
			t.Fatal(err)
		}
		expect(t, string(data), want...)
	}
}

func TestWhatIsNoError(t *testing.T) {
	for _, line := range []string{
		"gpu1:946:990 [0] net_ib.cc:200 NCCL WARN NET/IB : mlx5_1:1 Got non-fatal async event: port active(9)",
		"gpu1:946:990 [0] NCCL TRACE Got completion from peer 198.51.100.2<1> with status=0 opcode=1",
		"[n1:217:a] ib_device.c:514  UCX  DEBUG IB Async event on mlx5_1: SRQ-attached QP 0x1ac was flushed",
		"[  161.952556] nvme nvme0: I/O 17 QID 2 timeout, aborting",
		"[  161.952556] nvme nvme0: I/O tag 1 (3001) type 4 opcode 0x2 (Read) QID 1 timeout",
		"  Local host:   n1",
		"00000000 00008716 0a001f8e 000027d2",
	} {
		expect(t, strings.Repeat(line+"\n", maxPlain+1))
	}
}

func TestPlainText(t *testing.T) {
	for input, want := range map[string]string{
		"10.0.0.2 qpn 0x12 14:05": "at about 2027-01-01 14:05:00.000 UTC, 10.0.0.2, QP 0x12",
		"it hung yesterday at 2:05 pm on mlx5_1:1, pid=42, peer 10.0.0.2.":   "at about 2027-01-01 14:05:00.000 UTC, on mlx5_1 port 1, pid 42, 10.0.0.2",
		"10.0.0.1\n10.0.0.2\n10.0.0.3":                                       "10.0.0.1, 10.0.0.2, 10.0.0.3",
		"traddr:10.0.0.2 trsvcid:4420\n\"qp_num\": 18, dlid=0x1f":            "10.0.0.2, QP 0x12, LID 31, port 4420",
		"[2001:db8::12:34]:4420 and fe80:0000:0000:0000:0000:0000:0012:0034": "2001:db8::12:34, fe80::12:34",
		"rxe0:1 192.0.2.1 0x11 <-> 192.0.2.2 0x21 RC":                        "on rxe0 port 1, 192.0.2.1, 192.0.2.2, QP 0x11, QP 0x21",
		"rping -c -a 192.0.2.2, at 08:59\ncq completion failed status 12":    "rping: " + retries + ", at about 2027-01-02 08:59:00.000 UTC, 192.0.2.2",
	} {
		expect(t, input, want)
	}
	for _, input := range []string{"", "\n\n", "the job died", "v1.2.3.4 of add::face, valid 3, 00:11:22:33:44:55 at 0000:3b:00.0, GUID 00:11:22:33:44:55:66:77", "qpn 0x1000000"} {
		expect(t, input)
	}
}
