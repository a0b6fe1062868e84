// Package natslab runs the system's nats-server on loopback, for tests on Linux.
package natslab
