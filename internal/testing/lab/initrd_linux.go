package lab

import (
	"debug/elf"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

//go:embed init.sh
var initScript string

// writeInitrd packs busybox, the boot modules and the init script, by way of the scratch folder tree.
func writeInitrd(tree, kept, release string) error {
	busybox, err := staticBusybox()
	if err != nil {
		return err
	}
	files := map[string][]byte{"init": []byte(initScript), "busybox": busybox}

	plan, err := output(kept, "modprobe", append([]string{
		"--config", os.DevNull, "--dirname", kept, "--set-version", release, "--show-depends", "--all",
	}, bootModules...)...)
	if err != nil {
		return err
	}
	for line := range strings.Lines(plan) {
		path, loadable := strings.CutPrefix(strings.TrimSpace(line), "insmod ")
		name := filepath.Base(path)
		if !loadable || files[name] != nil {
			continue
		}
		if files[name], err = os.ReadFile(path); err != nil {
			return err
		}
		files["load-order"] = fmt.Appendln(files["load-order"], name)
	}

	if err := os.Mkdir(tree, 0o755); err != nil {
		return err
	}
	var names strings.Builder
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(tree, name), content, 0o755); err != nil {
			return err
		}
		names.WriteString(name + "\n")
	}
	cpio := exec.Command("cpio", "--create", "--format=newc", "--owner=0:0", "--file", filepath.Join(kept, "initrd"))
	cpio.Dir, cpio.Stdin = tree, strings.NewReader(names.String())
	if out, err := cpio.CombinedOutput(); err != nil {
		return fmt.Errorf("cpio: %w: %s", err, out)
	}
	return nil
}

func staticBusybox() ([]byte, error) {
	path := locate("busybox")
	program, err := elf.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = program.Close() }()
	if program.Section(".interp") != nil {
		return nil, errors.New("busybox needs shared libraries: install the package busybox-static")
	}
	return os.ReadFile(path)
}
