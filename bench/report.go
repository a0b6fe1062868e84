//go:build linux

package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
)

// sample is one figure from each round.
type sample []float64

// quantile interpolates between the two nearest rounds.
func (s sample) quantile(q float64) float64 {
	sorted := slices.Sorted(slices.Values(s))
	index, fraction := math.Modf(q * float64(len(sorted)-1))
	below, above := sorted[int(index)], sorted[min(int(index)+1, len(sorted)-1)]
	return below + fraction*(above-below)
}

func (s sample) median() float64 { return s.quantile(0.5) }

// String gives the median and the quartiles.
func (s sample) String() string {
	return fmt.Sprintf("%.0f (%.0f..%.0f)", s.median(), s.quantile(0.25), s.quantile(0.75))
}

const framesLost = "frames were lost, which is cheaper than writing them"

const noBaseline = "not measured, as no earlier binary was named with BASELINE="

// A target is met when measured is at most limit times reference.
type target struct {
	name                string
	measured, reference float64
	unit                string
	limit               float64
	// void is why the figures prove nothing, if they do not.
	void string
}

func (t target) row() []string {
	verdict, ratio := "MISSED", fmt.Sprintf("%.2f", t.measured/t.reference)
	switch {
	case t.void != "" && t.reference == 0:
		verdict, ratio = "NOT SHOWN: "+t.void, "-"
	case t.void != "":
		verdict = "NOT SHOWN: " + t.void
	case t.reference <= 0 || t.measured < 0:
		verdict, ratio = "NOT SHOWN: lost in noise", "-"
	case t.measured <= t.limit*t.reference:
		verdict = "met"
	}
	return []string{t.name, fmt.Sprintf("%.0f / %.0f %s", t.measured, t.reference, t.unit), ratio, fmt.Sprintf("%.2f", t.limit), verdict}
}

func printTargets(w io.Writer, targets []target) error {
	rows := [][]string{{"Target", "measured", "ratio", "at most", "result"}}
	for _, t := range targets {
		rows = append(rows, t.row())
	}
	return printTable(w, rows)
}

// printTable prints a blank line, then the rows in aligned columns.
func printTable(w io.Writer, rows [][]string) error {
	fmt.Fprintln(w)
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}
