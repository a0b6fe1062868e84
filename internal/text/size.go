package text

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

const prefixes = "KMGTPE"

var sizePattern = regexp.MustCompile(`^(-?)(\d{1,40}(?:\.\d{1,40})?|\.\d{1,40})\p{Zs}*(?:([KMGTPE])(?:I?B|I)?|B|BYTES?)?$`)

// ParseSize reads a number of bytes, such as 4096, 64k, 1.5M, 1GB or 1 GiB.
// Every prefix is a power of 1024, in either case. With a prefix, a fraction of
// a byte is rounded down.
func ParseSize(text string) (int64, error) {
	parts := sizePattern.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if parts == nil {
		return 0, fmt.Errorf("%.64q is not a size: write it like 4096, 64K, 1.5M or 1GiB", text)
	}
	sign, number, prefix := parts[1], parts[2], parts[3]
	if sign != "" {
		return 0, fmt.Errorf("the size %q is negative", text)
	}
	exact, _ := new(big.Rat).SetString(number) // The pattern admits only decimals.
	if prefix != "" {
		exact.Mul(exact, big.NewRat(1<<(10*(strings.Index(prefixes, prefix)+1)), 1))
	} else if strings.Contains(number, ".") {
		return 0, fmt.Errorf("the size %q has a fraction but no unit: add one, as in %sM", text, number)
	}
	bytes := new(big.Int).Quo(exact.Num(), exact.Denom())
	if !bytes.IsInt64() {
		return 0, fmt.Errorf("the size %q is too large: it must be under 8 EiB", text)
	}
	return bytes.Int64(), nil
}

// Size writes a number of bytes to at most one decimal: 512 B, 4 KiB, 1.5 MiB.
func Size(n int64) string {
	if -1024 < n && n < 1024 {
		return strconv.FormatInt(n, 10) + " B"
	}
	value, prefix := float64(n)/1024, 0
	for math.Abs(value) >= 1023.95 {
		value /= 1024
		prefix++
	}
	return fmt.Sprintf("%s %ciB", strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0"), prefixes[prefix])
}
