// Package analyze tests the diagnosis against faults that are known from elsewhere: those provoked on Soft-RoCE,
// through the built rocecap, and those of simulated connections, in process.
package analyze
