package extcap

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/rocecap/rocecap/internal/analyze/mpi"
	"github.com/rocecap/rocecap/internal/capfile/durable"
)

// PluginName is that of the dissector's file.
const PluginName = "rocecap-ompi.lua"

// readOurPlugin returns the text of a plug-in that rocecap made, "" if nothing is there, and an error for anything else.
func readOurPlugin(path string) (string, error) {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	if info.Mode().IsRegular() {
		if text, err := os.ReadFile(path); err != nil || strings.HasPrefix(string(text), mpi.PluginMark) {
			return string(text), err
		}
	}
	return "", fmt.Errorf("%q is not rocecap's dissector, so it is left alone: move it away first", path)
}

func (p Place) installPlugin(path string) error {
	if path == "" {
		p.say("for Open MPI's messages, save the output of 'rocecap extcap plugin' as %s among Wireshark's Lua plugins", PluginName)
		return nil
	}
	old, err := readOurPlugin(path)
	if err != nil {
		return err
	} else if old == mpi.Plugin() {
		p.say("%s is already up to date", path)
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := durable.Replace(path, path+".new", durable.Bytes([]byte(mpi.Plugin()))); err != nil {
		return err
	}
	p.say("wrote the dissector for Open MPI to %s", path)
	return os.Chmod(path, 0o644)
}

func (p Place) removePlugin(path string) error {
	if path == "" {
		return nil
	}
	old, err := readOurPlugin(path)
	if err == nil && old != "" {
		if err = os.Remove(path); err == nil {
			p.say("removed %s", path)
		}
	}
	return err
}
