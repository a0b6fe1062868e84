// Package privilege tells what the process is allowed to do.
package privilege
