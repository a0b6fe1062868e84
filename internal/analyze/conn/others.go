package conn

import "github.com/rocecap/rocecap/internal/capfile"

// Others counts the frames that are not RoCE, by what they are.
type Others = capfile.OtherFrames
