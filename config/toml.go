package config

import (
	"errors"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

type tomlReader struct {
	lines lineIndex
	used  allowance
}

func parseTOML(data []byte) (*node, error) {
	r := tomlReader{lines: indexLines(data)}
	root := &node{shape: mapping, line: 1}
	var parser unstable.Parser
	parser.Reset(data)
	for table := root; parser.NextExpression(); {
		var err error
		if expression := parser.Expression(); expression.Kind == unstable.KeyValue {
			err = r.keyValue(table, expression, 0)
		} else {
			table, err = r.header(root, expression)
		}
		if err != nil {
			return nil, err
		}
	}
	// The parser knows only the grammar. The decoder also knows what may be defined twice.
	if err := toml.Unmarshal(data, new(map[string]any)); err != nil {
		line := 0
		if bad, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ = bad.Position()
		}
		return nil, syntax(line, "not valid TOML: %.200s (text, sizes and durations need quotes)", strings.TrimPrefix(err.Error(), "toml: "))
	}
	return root, nil
}

// header returns the table that [a.b] or [[a.b]] opens.
func (r *tomlReader) header(root *node, expression *unstable.Node) (*node, error) {
	n, line, err := r.descend(root, expression)
	if err != nil || expression.Kind != unstable.ArrayTable {
		return n, err
	}
	item := &node{shape: mapping, line: line}
	n.shape, n.children = list, append(n.children, item)
	return item, nil
}

// descend follows a dotted key, making what is not there yet.
func (r *tomlReader) descend(n *node, expression *unstable.Node) (*node, int, error) {
	line := 0
	for parts, depth := expression.Key(), 0; parts.Next(); depth++ {
		key := string(parts.Node().Data)
		line = r.lines.at(int(parts.Node().Raw.Offset))
		if err := r.used.spend(line, depth, 0); err != nil {
			return nil, 0, err
		}
		if n.shape == list && len(n.children) > 0 {
			n = n.children[len(n.children)-1]
		}
		n = n.childOrNew(key, line)
	}
	return n, line, nil
}

func (n *node) childOrNew(key string, line int) *node {
	for _, child := range n.children {
		if child.key == key {
			return child
		}
	}
	child := &node{shape: mapping, key: key, line: line}
	n.children = append(n.children, child)
	return child
}

func (r *tomlReader) keyValue(table *node, expression *unstable.Node, depth int) error {
	n, _, err := r.descend(table, expression)
	if err != nil {
		return err
	}
	return r.fill(n, expression.Value(), depth+1)
}

func (r *tomlReader) fill(n *node, value *unstable.Node, depth int) error {
	err := r.used.spend(n.line, depth, 0)
	switch value.Kind {
	case unstable.Array:
		n.shape = list
		for items := value.Children(); err == nil && items.Next(); {
			item := &node{shape: mapping, line: n.line}
			n.children = append(n.children, item)
			err = r.fill(item, items.Node(), depth+1)
		}
	case unstable.InlineTable:
		for pairs := value.Children(); err == nil && pairs.Next(); {
			err = r.keyValue(n, pairs.Node(), depth)
		}
	case unstable.Integer, unstable.Float:
		n.shape, n.text = scalar, strings.ReplaceAll(string(value.Data), "_", "")
	default:
		n.shape, n.text = scalar, string(value.Data)
	}
	return err
}
