// Package verbs drives the built rocecap through the stand-in libibverbs of
// internal/standin. Nothing here has met hardware.
package verbs
