// Package ibdump tests the built binary's ibdump command on made-up hosts.
package ibdump
