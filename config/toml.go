package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// parseTOML leaves the reading to viper, which keeps no line numbers: a mistake is placed by its key.
func parseTOML(data []byte) (*node, error) {
	values, err := decode("toml", data)
	if err != nil {
		line := 0
		if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ = bad.Position()
		}
		return nil, syntax(line, "not valid TOML: %.200s: put text, sizes and durations in quotes, and remove what is not TOML", strings.TrimPrefix(err.Error(), "toml: "))
	}
	words := map[string]bool{}
	for word := range strings.FieldsFuncSeq(string(data), func(r rune) bool { return strings.ContainsRune(" \t\n=,[]{}#", r) }) {
		words[strings.ReplaceAll(word, "_", "")] = true
	}
	return fromTOML("", values, words)
}

// fromTOML refuses a bare value whose text is not among the file's words. TOML has then
// changed it, as it does 1.10 and 0x10, and a value must be read as it was typed.
func fromTOML(key string, value any, words map[string]bool) (*node, error) {
	n := &node{shape: scalar, key: key}
	var keys []string
	var items []any
	switch value := value.(type) {
	case string:
		n.text = value
		return n, nil
	case map[string]any:
		n.shape, keys = mapping, slices.Sorted(maps.Keys(value))
		for _, key := range keys {
			items = append(items, value[key])
		}
	case []any:
		n.shape, keys, items = list, slices.Repeat([]string{key}, len(value)), value
	case float64:
		if n.text = strconv.FormatFloat(value, 'f', -1, 64); !strings.Contains(n.text, ".") {
			n.text += ".0"
		}
	default:
		n.text = fmt.Sprint(value)
	}
	if n.shape == scalar && !words[n.text] {
		return nil, syntax(0, "%.64s: TOML reads the value as %.64s: write that, or put the value in quotes", key, n.text)
	}
	for i, item := range items {
		child, err := fromTOML(keys[i], item, words)
		if err != nil {
			return nil, err
		}
		n.children = append(n.children, child)
	}
	return n, nil
}
