package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/rocecap/rocecap/filter"
)

// filterWord splits a filter as its own lexer does, so that only a word's leading @ names a file.
var filterWord = regexp.MustCompile(`@"[^"]*"|@'[^']*'|"@[^"]*"|'@[^']*'|[^\s\p{Z},()]+`)

// filterIn reads a filter whose list files are relative to a folder.
func filterIn(folder string) func(string) (*filter.Filter, error) {
	return func(text string) (*filter.Filter, error) {
		f, err := filter.Parse(filterWord.ReplaceAllStringFunc(text, func(word string) string { return anchor(word, folder) }))
		if bad, ok := errors.AsType[*filter.Error](err); ok {
			return nil, fmt.Errorf("%s: %s", bad.Problem, bad.Suggestion)
		}
		return f, err
	}
}

// anchor makes the path in an @FILE word absolute.
func anchor(word, folder string) string {
	name, isFile := strings.CutPrefix(unquote(word), "@")
	name = unquote(name)
	if !isFile || name == "" || filepath.IsAbs(name) || strings.ContainsAny(name[:1], `/"'`) || strings.HasPrefix(name, "~/") {
		return word
	}
	name = filepath.Join(folder, name)
	if strings.Contains(name, `"`) {
		return "@'" + name + "'"
	}
	return `@"` + name + `"`
}

func unquote(word string) string {
	if last := len(word) - 1; last > 0 && word[0] == word[last] && (word[0] == '"' || word[0] == '\'') {
		return word[1:last]
	}
	return word
}
