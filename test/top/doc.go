// Package top tests the built binary's top command: on veth, in tmux, on a made-up host and on Soft-RoCE.
package top
