package extcap

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

const tsharkTimeout = time.Minute

// folders are where Wireshark looks for extcaps.
type folders struct {
	personal, system string
	// former is the personal folder up to Wireshark 4.0.
	former string
	// These two are for plug-ins in Lua.
	personalLua, systemLua string
}

func tsharkReport(name string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), tsharkTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "tshark", "-G", name)
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	return string(out), err
}

func askFolders() (folders, error) {
	const remedy = "give --dir the Extcap path from Wireshark's Help > About > Folders"
	report, err := tsharkReport("folders")
	if err != nil {
		return folders{}, fmt.Errorf("cannot ask tshark where Wireshark looks (%w): install tshark, or %s", err, remedy)
	}
	found := parseFolders(report)
	if found.personal == "" || found.system == "" {
		return folders{}, fmt.Errorf("'tshark -G folders' names no extcap folder: %s", remedy)
	}
	return found, nil
}

func parseFolders(report string) (found folders) {
	paths := map[string]string{}
	for line := range strings.Lines(report) {
		name, path, _ := strings.Cut(line, ":")
		paths[strings.ToLower(name)] = strings.TrimSpace(path)
	}
	if configuration := paths["personal configuration"]; configuration != "" {
		found.former = filepath.Join(configuration, "extcap")
	}
	found.personal = cmp.Or(paths["personal extcap path"], found.former)
	found.system = cmp.Or(paths["global extcap path"], paths["extcap path"])
	found.personalLua, found.systemLua = paths["personal lua plugins"], paths["global lua plugins"]
	return found
}

// ignoredByTshark is false if there is no tshark to ask.
func ignoredByTshark() bool {
	report, err := tsharkReport("plugins")
	for line := range strings.Lines(report) {
		if name, _, _ := strings.Cut(line, "\t"); strings.TrimSpace(name) == linkName {
			return false
		}
	}
	return err == nil
}
