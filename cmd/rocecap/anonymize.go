package main

import (
	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/cli/read"
)

func addAnonymizeFlags(*cobra.Command, *read.Job) {}
