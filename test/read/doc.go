// Package read tests "rocecap read" through the built binary.
package read
