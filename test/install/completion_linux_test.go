package install

import (
	"fmt"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// Each script types $LINE and Tab into a real shell, and prints what the line has become.
const (
	typeInBash = `printf '%s\n' '. /usr/share/bash-completion/bash_completion' "$LINE"$'\t\001echo ' | bash --norc -i 2>/dev/null`
	typeInZsh  = `zsh -f -c 'zmodload zsh/zpty; zpty z zsh -f -i
		zpty -w z "bindkey -e; autoload compinit; compinit -u -D; echo RE\"\"ADY"; zpty -r z out "*READY*"
		zpty -w z "$LINE$(printf "\t\001")echo >line $(printf "\005"); echo DO\"\"NE"; zpty -r z out "*DONE*"; zpty -d z; cat line'`
)

func testShells(t *testing.T, c clone) {
	testenv.Program(t, "zsh")
	testenv.Program(t, "fish")
	twoPorts := standin.ConnectX3(0)
	twoPorts.Ports = append(twoPorts.Ports, standin.ConnectX3(1).Ports...)
	h := withDeb(t, c, standin.ConnectX5(0), twoPorts)
	h.run(t, `mkdir folder; touch file.pcapng
		ip link add uplink type veth peer name 'z$(id)'
		cp /usr/share/doc/rocecap/examples/storage.yaml .
		echo "{version: 1, directory: $PWD/data, policies: [{name: default, interface: absent, recorder: {memory: 8MiB}}]}" >daemon.yaml`)
	proc.StartGroup(t, proc.Here, h("exec rocecap run -c daemon.yaml"))
	h.eventually(t, "rocecap status")

	for _, line := range []struct{ typed, gained string }{
		{"capt", "ure"},
		{"capture -d mlx5", "_0"},
		{"capture --device=mlx5", "_0"},
		{"capture -d mlx5_0:", "1"},
		{"capture -d mlx4_0:", ""},
		{"capture -d upl", ""},
		{"capture -i upl", "ink"},
		{"capture -i z", ""},
		{"capture --source sn", "iffer-flag"},
		{"capture -s h", "eaders"},
		{"capture --format pcapn", "g"},
		{"capture -w fil", "e.pcapng"},
		{"capture -c fil", ""},
		{"capture fil", ""},
		{"read a.pcap fil", "e.pcapng"},
		{"analyze --peer fil", "e.pcapng"},
		{"run -c stor", "age.yaml"},
		{"run fil", ""},
		{"run --log-level w", "arn"},
		{"doctor mlx5_0 upl", "ink"},
		{"qps mlx5", "_0"},
		{"qps mlx5_0 upl", ""},
		{"ibdump -d mlx4", "_0"},
		{"ibdump -d mlx5_0 -i ", "1"},
		{"snapshot d", "efault"},
		{"snapshot --socket absent d", ""},
		{"incidents -c storage.yaml c", "ontrol"},
		{"incidents --directory f", "older/"},
	} {
		h.prints(t, fmt.Sprintf("LINE='rocecap %s'; %s", line.typed, typeInBash), "rocecap "+line.typed+line.gained)
	}
	h.prints(t, "export LINE='rocecap capture -d mlx5'; timeout 180 "+typeInZsh, "rocecap capture -d mlx5_0")
	h.prints(t, `fish -c 'complete -C "rocecap capture -d ml"' | sort`, "mlx4_0\nmlx4_0:1\nmlx4_0:2\nmlx5_0")
}
