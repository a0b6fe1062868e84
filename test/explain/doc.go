// Package explain tests the explain command through the built program.
package explain
