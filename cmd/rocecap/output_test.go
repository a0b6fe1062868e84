package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/cli/inventory"
)

func TestEmptyListingIsAnArray(t *testing.T) {
	var out strings.Builder
	cmd := withJSON(&cobra.Command{RunE: func(cmd *cobra.Command, _ []string) error {
		return showList(cmd, nil, inventory.WriteDevices)
	}})
	cmd.SetArgs([]string{"--json"})
	cmd.SetOut(&out)
	if err := cmd.Execute(); err != nil || out.String() != "[]\n" {
		t.Errorf("got %q, %v", &out, err)
	}
}
