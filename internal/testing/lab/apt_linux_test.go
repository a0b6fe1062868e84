package lab

import (
	"slices"
	"strings"
	"testing"
)

func TestPackagesFor(t *testing.T) {
	const (
		debian = `linux-image-amd64 linux-image-6.12-amd64 linux-image-6.1.0-9-amd64 linux-image-6.1.0-59-amd64
			linux-image-6.1.0-60-cloud-amd64 linux-image-6.1.0-60-amd64-dbg linux-image-6.12.99+deb12-amd64
			linux-image-6.12.122+deb12-amd64 linux-image-6.12.123+deb12-rt-amd64`
		ubuntu = `linux-image-generic linux-image-6.8.0-51-generic linux-modules-6.8.0-51-generic
			linux-modules-extra-6.8.0-51-generic linux-image-6.11.0-17-generic linux-image-6.12.0-1004-aws`
	)
	for _, test := range []struct {
		kernel        Kernel
		offered, want string
	}{
		{Linux61, debian, "linux-image-6.1.0-59-amd64"},
		{Linux612, debian, "linux-image-6.12.122+deb12-amd64"},
		{Linux61, ubuntu, "linux-image-6.8.0-51-generic linux-modules-6.8.0-51-generic linux-modules-extra-6.8.0-51-generic"},
		{Linux612, ubuntu, "linux-image-6.11.0-17-generic"},
		{Linux61, "linux-image-5.15.0-130-generic linux-image-6.8.0-51-generic", "linux-image-5.15.0-130-generic"},
		{Linux61, "linux-image-6.1.0-59-arm64", ""},
	} {
		_, got, err := packagesFor(test.kernel, strings.Fields(test.offered))
		if !slices.Equal(got, strings.Fields(test.want)) || (err != nil) != (test.want == "") {
			t.Errorf("%s: got %v, %v; want %s", test.kernel, got, err, test.want)
		}
	}
}

func TestStandInKernelSaysSo(t *testing.T) {
	for release, standsIn := range map[string]bool{"6.1.0-59-amd64": false, "6.12.9+deb13-amd64": true} {
		if name := (Image{Release: release, series: Linux61}).String(); strings.Contains(name, "standing in") != standsIn {
			t.Errorf("%s for 6.1 is called %q", release, name)
		}
	}
}
