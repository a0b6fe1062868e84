package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

type jsonReader struct {
	*json.Decoder
	lines lineIndex
	used  allowance
}

func parseJSON(data []byte) (*node, error) {
	if len(bytes.TrimSpace(data)) == 0 {
		return &node{}, nil
	}
	r := jsonReader{Decoder: json.NewDecoder(bytes.NewReader(data)), lines: indexLines(data)}
	// Unlike the stream of tokens, this places a mistake exactly, and sees trailing text.
	if bad, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage))); ok {
		return nil, syntax(r.lines.at(int(bad.Offset)-1), "not valid JSON: %v (JSON has no comments, and no comma before } or ])", bad)
	}
	r.UseNumber()
	return r.value(0)
}

func (r *jsonReader) value(depth int) (*node, error) {
	token, err := r.Token()
	if err != nil {
		return nil, err
	}
	n := &node{line: r.lines.at(int(r.InputOffset()) - 1)}
	if err := r.used.spend(n.line, depth, 0); err != nil {
		return nil, err
	}
	switch token {
	case nil:
		return n, nil
	case json.Delim('['):
		n.shape = list
	case json.Delim('{'):
		n.shape = mapping
	default:
		n.shape, n.text = scalar, fmt.Sprint(token)
		return n, nil
	}
	for r.More() {
		var key *node
		if n.shape == mapping {
			if key, err = r.value(depth); err != nil {
				return nil, err
			}
		}
		child, err := r.value(depth + 1)
		if err != nil {
			return nil, err
		}
		if key != nil {
			child.key, child.line = key.text, key.line
		}
		n.children = append(n.children, child)
	}
	_, err = r.Token()
	return n, err
}
