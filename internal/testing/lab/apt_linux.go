package lab

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// imagePackage matches the ordinary kernels of Debian and Ubuntu, and captures the release.
var imagePackage = regexp.MustCompile(`^linux-image-(\d+\.\d+\.\d+(?:-\d+|\+deb\d+(?:\+\d+)?)?-(?:amd64|generic))$`)

var number = regexp.MustCompile(`\d+`)

// packagesFor picks, from the package names that apt offers, those of the latest release of the kernel's series.
// Where the series is not on offer the nearest one stands in, and of two equally near the older.
func packagesFor(kernel Kernel, offered []string) (release string, packages []string, err error) {
	var releases []string
	for _, name := range offered {
		if match := imagePackage.FindStringSubmatch(name); match != nil {
			releases = append(releases, match[1])
		}
	}
	if len(releases) == 0 {
		return "", nil, errors.New("apt offers no x86-64 kernel: run apt-get update")
	}
	distance := func(release string) int {
		difference := seriesRank(release) - seriesRank(string(kernel))
		return max(difference, -difference)
	}
	release = slices.MinFunc(releases, func(a, b string) int {
		return cmp.Or(distance(a)-distance(b), seriesRank(a)-seriesRank(b), slices.Compare(numbers(b), numbers(a)))
	})
	// Ubuntu ships the modules apart from the image.
	for _, prefix := range []string{"linux-image-", "linux-modules-", "linux-modules-extra-"} {
		if slices.Contains(offered, prefix+release) {
			packages = append(packages, prefix+release)
		}
	}
	return release, packages, nil
}

// seriesRank numbers the series so that neighbours are about one apart: Linux has about twenty for each major version.
func seriesRank(release string) int {
	parts := append(numbers(release), 0, 0)
	return parts[0]*21 + parts[1]
}

func numbers(text string) []int {
	var found []int
	for _, digits := range number.FindAllString(text, -1) {
		if n, err := strconv.Atoi(digits); err == nil {
			found = append(found, n)
		}
	}
	return found
}

// output runs a host program in dir, and puts what it complained of in the error.
func output(dir, program string, args ...string) (string, error) {
	cmd := exec.Command(locate(program), args...)
	cmd.Dir = dir
	var complaint strings.Builder
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, strings.TrimSpace(complaint.String()))
	}
	return string(out), nil
}

// locate also looks in /sbin, which Debian leaves out of an ordinary user's PATH.
func locate(program string) string {
	if path, err := exec.LookPath(program); err == nil {
		return path
	}
	return "/sbin/" + program
}
