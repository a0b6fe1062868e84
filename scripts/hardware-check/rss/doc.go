// Package rss opens a sniffer whose NIC spreads the frames over several queues. rocecap does not use one, until
// hardware has shown that it works.
package rss

// Queues is how many there are.
const Queues = 4
