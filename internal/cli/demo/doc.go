// Package demo plays a generated RoCE conversation through the real capture
// path, in a network namespace of its own.
package demo
