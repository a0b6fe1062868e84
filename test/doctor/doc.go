// Package doctor tests "rocecap doctor", the refusals of "rocecap capture" and
// the hardware check from outside, on made-up hosts.
package doctor
