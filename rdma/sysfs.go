package rdma

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// classRoot holds the folders infiniband and infiniband_verbs.
var classRoot = "/sys/class"

// DevicesDir is the folder in sysfs that has an entry for each RDMA device.
func DevicesDir() string { return filepath.Join(classRoot, "infiniband") }

func deviceDir(device string) string { return filepath.Join(DevicesDir(), device) }

// readAttribute makes three system calls where os.ReadFile makes ten, which adds up over a GID table.
func readAttribute(path ...string) (string, error) {
	name := filepath.Join(path...)
	fd, err := syscall.Open(name, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return "", &fs.PathError{Op: "open", Path: name, Err: err}
	}
	defer func() { _ = syscall.Close(fd) }()
	var page [4096]byte // as much as sysfs gives
	n, err := syscall.Read(fd, page[:])
	if err != nil {
		return "", &fs.PathError{Op: "read", Path: name, Err: err}
	}
	return strings.TrimSpace(string(page[:n])), nil
}

// attribute reads a file that not every driver has.
func attribute(path ...string) string {
	text, _ := readAttribute(path...)
	return text
}

// label turns "4: ACTIVE" into "ACTIVE".
func label(text string) string {
	if _, name, numbered := strings.Cut(text, ": "); numbered {
		return name
	}
	return text
}

func exists(path ...string) bool {
	_, err := os.Lstat(filepath.Join(path...))
	return err == nil
}

// list returns a folder's names with mlx5_2 before mlx5_10.
func list(path ...string) ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(path...))
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	slices.SortFunc(names, CompareNames)
	return names, err
}

// CompareNames puts mlx5_2 before mlx5_10, with or without a port's number.
func CompareNames(a, b string) int {
	a, portA, _ := strings.Cut(a, ":")
	b, portB, _ := strings.Cut(b, ":")
	stemA, stemB := strings.TrimRight(a, "0123456789"), strings.TrimRight(b, "0123456789")
	return cmp.Or(strings.Compare(stemA, stemB), len(a)-len(b), strings.Compare(a, b), len(portA)-len(portB), strings.Compare(portA, portB))
}

// numbered returns, in order, those names in a folder that are numbers.
func numbered(path ...string) ([]int, error) {
	names, err := list(path...)
	var numbers []int
	for _, name := range names {
		if n, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers, err
}

// cause drops the path from a file's error, for a message that names the thing itself.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
