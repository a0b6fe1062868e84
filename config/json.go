package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
)

var jsonString = regexp.MustCompile(`("(?:[^"\\]|\\.)*")(\s*)(:?)`)

// parseJSON has viper check the syntax, and then reads the text as the YAML that it also is.
// Viper's own result would hide a repeated key and round a large count.
func parseJSON(data []byte) (*node, error) {
	if len(bytes.TrimSpace(data)) == 0 {
		return &node{}, nil
	}
	_, err := decode("json", data)
	if bad, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, syntax(lineAt(data, int(bad.Offset)-1), "not valid JSON: %v: remove what is not JSON, such as a comment or a comma before } or ]", bad)
	}
	// YAML has no surrogate pairs, no tabs for indentation, and no line break between a key and its colon.
	return parseYAML(jsonString.ReplaceAllFunc(bytes.ReplaceAll(data, []byte("\t"), []byte(" ")), func(match []byte) []byte {
		parts := jsonString.FindSubmatch(match)
		var s string
		_ = json.Unmarshal(parts[1], &s) // The syntax is checked above.
		return fmt.Appendf(nil, "%+q%s%s", s, parts[3], parts[2])
	}))
}
