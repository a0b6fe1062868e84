package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/rocecap/rocecap/internal/capfile/fileset"
	"github.com/rocecap/rocecap/internal/cli/capture"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/text"
)

func addRotationFlags(flags *pflag.FlagSet, r *capture.Rotation) {
	flags.VarP(parsed(&r.Size, parseFileSize, "SIZE", ""), "rotate-size", "C", "start another file before one passes this size; a bare number is millions of bytes")
	flags.VarP(parsed(&r.Every, parseDuration, "TIME", ""), "rotate-every", "G", "start another file after this long; a bare number is seconds")
	flags.VarP(parsed(&r.Keep, parseFileCount, "N", ""), "max-files", "W", "with -C or -G, keep only this many files, the newest")
}

// parseFileSize reads a bare number as tcpdump does.
func parseFileSize(s string) (int64, error) {
	const mostMillions = 1e9
	size, err := text.ParseSize(s)
	if bare := strings.TrimSpace(s); strings.Trim(bare, "0123456789.") == "" {
		if millions, notNumber := strconv.ParseFloat(bare, 64); notNumber == nil {
			if size, err = int64(math.Round(min(millions, mostMillions)*1e6)), nil; millions >= mostMillions {
				err = fmt.Errorf("a bare number is millions of bytes: for bytes, write %sB", bare)
			}
		}
	}
	if err == nil && size == 0 {
		err = errors.New("a file needs a size above 0: write it like 100 for 100 million bytes, or 512MiB")
	}
	return size, err
}

func parseFileCount(s string) (int, error) {
	n, err := text.ParseCount(s)
	return int(min(n, math.MaxInt32)), err
}

// completeRotation checks -C, -G and -W against -w.
func completeRotation(r *capture.Rotation, path string) (err error) {
	rotates := r.Size > 0 || r.Every > 0
	switch info, absent := os.Stat(path); {
	case !rotates && r.Keep > 0:
		return errors.New("-W limits the files that rotation makes: add -C SIZE or -G TIME")
	case !rotates:
		return nil
	case path == "":
		return errors.New("-C and -G rotate files: add -w FILE")
	case absent == nil && info.IsDir():
		path = filepath.Clean(path) + string(os.PathSeparator)
	case path == pipe.Stdout || absent == nil && !info.Mode().IsRegular():
		return errors.New("-C and -G rotate files, and cannot split a pipe or a device: give -w a file's name")
	}
	r.Names, err = fileset.ParseNames(path, r.Size > 0)
	return err
}
