package text

import "strings"

// Nearest returns the known word that is the fewest edits away from word, ignoring case, if one is near enough to be a
// typing mistake. Of equally near words, the first wins.
func Nearest(word string, known []string) (string, bool) {
	typed := []rune(strings.ToLower(word))
	best, fewest := "", -1
	for _, candidate := range known {
		meant := []rune(strings.ToLower(candidate))
		allowed := min((max(len(typed), len(meant))+1)/3, 3)
		if max(len(typed)-len(meant), len(meant)-len(typed)) > allowed {
			continue
		}
		if n := editDistance(typed, meant); n <= allowed && (fewest < 0 || n < fewest) {
			best, fewest = candidate, n
		}
	}
	return best, fewest >= 0
}

// editDistance counts insertions, deletions, substitutions and swaps of neighbours.
// Plain Levenshtein distance counts a swap twice, too much for short words.
func editDistance(a, b []rune) int {
	cost := make([][]int, len(a)+1)
	for i := range cost {
		cost[i] = make([]int, len(b)+1)
		for j := range cost[i] {
			switch {
			case i == 0 || j == 0:
				cost[i][j] = i + j
			case a[i-1] == b[j-1]:
				cost[i][j] = cost[i-1][j-1]
			default:
				cost[i][j] = 1 + min(cost[i-1][j], cost[i][j-1], cost[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					cost[i][j] = min(cost[i][j], 1+cost[i-2][j-2])
				}
			}
		}
	}
	return cost[len(a)][len(b)]
}
