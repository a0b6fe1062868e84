// Package extcap tests the built program as Wireshark's extcap, through a real tshark.
package extcap
