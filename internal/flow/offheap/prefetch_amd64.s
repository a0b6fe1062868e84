#include "textflag.h"

// The number of turns depends on the size alone, and not on the alignment, so that the branch is foreseen.
TEXT ·prefetch(SB), NOSPLIT, $0-16
	MOVQ address+0(FP), AX
	MOVQ size+8(FP), BX

line:
	PREFETCHT0 -1(AX)(BX*1)
	SUBQ       $64, BX
	JG         line
	PREFETCHT0 (AX)
	RET
