// Package plainloop is the usual way to read a verbs sniffer, for the benchmark
// to compare with: poll one completion, stamp it, handle it, repost its buffer.
package plainloop
