#include "textflag.h"

TEXT ·prefetch(SB), NOSPLIT, $0-8
	MOVD address+0(FP), R0
	PRFM (R0), PLDL1KEEP
	RET

TEXT ·prefetchAll(SB), NOSPLIT, $0-16
	MOVD size+8(FP), R1
	MOVD address+0(FP), R0
	PRFM (R0), PLDL1KEEP
	PRFM 64(R0), PLDL1KEEP
	PRFM 128(R0), PLDL1KEEP
	ADD  R1, R0
	SUB  $1, R0
	PRFM (R0), PLDL1KEEP
	RET
