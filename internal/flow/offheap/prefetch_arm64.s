#include "textflag.h"

TEXT ·prefetch(SB), NOSPLIT, $0-16
	MOVD address+0(FP), R0
	MOVD size+8(FP), R1
	SUB  $1, R1

line:
	ADD  R0, R1, R2
	PRFM (R2), PLDL1KEEP
	SUBS $64, R1
	BGE  line
	PRFM (R0), PLDL1KEEP
	RET
