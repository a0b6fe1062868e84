package config

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	yamlError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	oddGap    = regexp.MustCompile(`(?m)^[ -]*\w+:[^\P{Zs} ]`)
	oddIndent = regexp.MustCompile(`(?m)^ *(?:- +)?([\t\x{a0}])[\t\x{a0} ]*[^\s#\x{a0}]`)
)

// Limits on a file once its aliases are expanded, far above what 32 policies need.
const (
	maxDepth = 16
	maxNodes = 20000
	maxText  = 4 << 20
)

type treeSize struct{ nodes, text int }

func (s *treeSize) add(line, depth, text int) error {
	s.nodes++
	s.text += text
	switch {
	case depth > maxDepth:
		return syntax(line, "values are nested more than %d deep, or an alias contains itself", maxDepth)
	case s.nodes > maxNodes || s.text > maxText:
		return syntax(line, "the file has too many values, counting each use of an alias: the limit is %d, or 4 MiB", maxNodes)
	}
	return nil
}

// parseYAML does not use viper's decoder, which reads 010 as eight, ignores a second document and keeps no line numbers.
func parseYAML(data []byte) (*node, error) {
	// YAML may accept such a line, as part of the value above it.
	if at := oddGap.FindIndex(data); at != nil {
		return nil, syntax(lineAt(data, at[0]), "the colon is followed by a no-break or wide space: type a plain one")
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, explainYAML(data, err)
		}
		if len(document.Content) == 0 || document.Content[0].ShortTag() == "!!null" {
			continue
		}
		if root != nil {
			return nil, syntax(document.Line, "a second YAML document starts here: remove the --- and keep one list of policies")
		}
		root = document.Content[0]
	}
	if root == nil {
		return &node{}, nil
	}
	return fromYAML(root, 0, &treeSize{})
}

func explainYAML(data []byte, err error) error {
	if at := oddIndent.FindSubmatchIndex(data); at != nil {
		what := "a no-break space"
		if data[at[2]] == '\t' {
			what = "a tab"
		}
		return syntax(lineAt(data, at[2]), "this line is indented with %s, which YAML forbids: use plain spaces", what)
	}
	parts := yamlError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	advice := "check the indentation, the space after each colon, and the quotes near here"
	switch {
	case strings.Contains(parts[2], "any token"):
		line = max(line, 1) // The library leaves out the number of the first line.
		advice = "put a value that starts with @, % or ` in quotes, and remove lines that are not YAML, such as ```"
	case strings.Contains(parts[2], "anchor"), strings.Contains(parts[2], "alphabetic"):
		advice = "put a value that starts with * or & in quotes"
	}
	return syntax(line, "not valid YAML: %.200s: %s", parts[2], advice)
}

func fromYAML(y *yaml.Node, depth int, size *treeSize) (*node, error) {
	if err := size.add(y.Line, depth, len(y.Value)); err != nil {
		return nil, err
	}
	if y.Style&yaml.TaggedStyle != 0 && y.Tag != "!!str" {
		return nil, syntax(y.Line, "YAML reads %.64s as a tag: put the value in quotes, or remove the tag", y.Tag)
	}
	n := &node{line: y.Line}
	switch y.Kind {
	case yaml.AliasNode:
		return fromYAML(y.Alias, depth+1, size)
	case yaml.MappingNode:
		return fromYAMLMapping(y, depth, size)
	case yaml.SequenceNode:
		n.shape = list
		for _, item := range y.Content {
			child, err := fromYAML(item, depth+1, size)
			if err != nil {
				return nil, err
			}
			n.children = append(n.children, child)
		}
	default:
		if y.ShortTag() != "!!null" {
			n.shape, n.text = scalar, y.Value
		}
	}
	return n, nil
}

func fromYAMLMapping(y *yaml.Node, depth int, size *treeSize) (*node, error) {
	n := &node{shape: mapping, line: y.Line}
	var merged []*node
	present := map[string]bool{}
	for pair := range slices.Chunk(y.Content, 2) {
		key := pair[0]
		if key.Kind != yaml.ScalarNode {
			return nil, syntax(key.Line, "a key must be a word: is a template's {{ }} left unfilled?")
		}
		if err := size.add(key.Line, depth, len(key.Value)); err != nil {
			return nil, err
		}
		child, err := fromYAML(pair[1], depth+1, size)
		switch {
		case err != nil:
			return nil, err
		case key.ShortTag() != "!!merge":
			child.key, child.line = key.Value, key.Line
			n.children = append(n.children, child)
			present[foldKey(child.key)] = true
		case child.shape == list:
			merged = append(merged, child.children...)
		default:
			merged = append(merged, child)
		}
	}
	// With <<, a mapping's own keys win, and then the earlier of those merged.
	for _, from := range merged {
		if from.shape != mapping {
			return nil, syntax(from.line, "<< needs a group of keys, as in <<: *first")
		}
		fresh := slices.DeleteFunc(from.children, func(child *node) bool { return present[foldKey(child.key)] })
		for _, child := range fresh {
			present[foldKey(child.key)] = true
		}
		n.children = append(n.children, fresh...)
	}
	return n, nil
}
