// Package daemon tests rocecap run from outside: on a veth pair, on a made-up host with a ConnectX, and on Soft-RoCE
// in the lab's guests. The tests know only the command line, the status and the files.
package daemon
