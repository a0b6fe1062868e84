// Package fleet tests four daemons and a NATS server on the lab's fabric, from an application's error to the suspect.
package fleet
