// Package manual tests that the README and docs/ link only to what exists, and show only commands and flags that exist.
package manual
