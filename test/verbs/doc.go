// Package verbs drives the built rocecap through the stand-in libibverbs of
// internal/testing/standin. Nothing here has met hardware.
package verbs
