//go:build !linux

package offload

func findFlag(string) error                { return errNoFlag }
func shareFlag(string) (flagKeeper, error) { return nil, errNoFlag }
func restoreFlags() ([]string, error)      { return nil, nil }
