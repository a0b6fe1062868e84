package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/viper"

	"github.com/rocecap/rocecap/internal/text"
)

const maxFileSize = 256 << 10

var parsers = map[string]func([]byte) (*node, error){"yaml": parseYAML, "toml": parseTOML, "json": parseJSON}

var tomlHeader = regexp.MustCompile(`(?m)^\s*(\[\[\s*policies\s*\]\]|policies\s*=)`)

// Load reads a YAML, TOML or JSON file, and the list files that its filters name.
// It looks at nothing else on the host. The error lists every mistake, a line each.
func Load(path string) (*Config, error) {
	s, err := text.ReadFile(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("cannot find the folder of %s: %w", text.Line(path), err)
	}
	d := &decoder{report: &report{file: path}}
	settings := viper.NewWithOptions(viper.WithDecoderRegistry(d))
	settings.SetConfigType(formatOf(path, s))
	for key, value := range topDefaults {
		settings.SetDefault(key, &node{shape: scalar, text: value})
	}
	if err := settings.ReadConfig(strings.NewReader(s)); err != nil {
		bad := remark{text: err.Error()}
		errors.As(err, &bad)
		d.report.mistakes = []remark{bad}
		return nil, d.report.err()
	}
	top := section{report: d.report, values: map[string]*node{}}
	for _, key := range topKeys {
		if n, ok := settings.Get(key).(*node); ok {
			top.values[key] = n
		}
	}
	c := readConfig(top, filepath.Dir(absolute))
	if err := d.report.err(); err != nil {
		return nil, err
	}
	c.Warnings = d.report.lines(d.report.warnings)
	return c, nil
}

// formatOf goes by the extension, and by the text for a name like rocecap.conf or /dev/stdin.
func formatOf(path, text string) string {
	extension := strings.ToLower(strings.TrimPrefix(filepath.Ext(path), "."))
	switch {
	case parsers[extension] != nil:
		return extension
	case extension == "yml":
		return "yaml"
	case strings.HasPrefix(strings.TrimSpace(text), "{"):
		return "json"
	case tomlHeader.MatchString(text):
		return "toml"
	}
	return "yaml"
}

// decode runs one of viper's own decoders.
func decode(format string, data []byte) (map[string]any, error) {
	codec, err := viper.NewCodecRegistry().Decoder(format)
	if err != nil {
		return nil, err
	}
	values := map[string]any{}
	return values, codec.Decode(data, values)
}

// decoder hands viper nodes in place of maps. Viper would lower the case of a map's keys and split them
// at dots, which hides a repeated key and an unknown one.
type decoder struct {
	report *report
	parse  func([]byte) (*node, error)
}

func (d *decoder) Decoder(format string) (viper.Decoder, error) {
	d.parse = parsers[format]
	return d, nil
}

func (d *decoder) Decode(data []byte, into map[string]any) error {
	root, err := d.parse(data)
	switch {
	case err != nil:
		return err
	case root.shape == null:
		return syntax(0, "the file is empty: it needs a list of policies, each with a name and a device")
	case root.shape != mapping:
		return syntax(root.line, "the file holds %v, not keys like directory: and policies: (a colon needs a space after it)", root.shape)
	}
	if err := checkVersion(root); err != nil {
		return err
	}
	for key, n := range d.report.section("", root, topKeys).values {
		into[key] = n
	}
	return nil
}

// checkVersion comes first, since a newer file's keys would all look like mistakes.
func checkVersion(root *node) error {
	for _, n := range root.children {
		if version, err := text.ParseCount(n.text); foldKey(n.key) == "version" && err == nil && version > currentVersion {
			return syntax(n.line, "version: the file is of version %d, and this rocecap reads version %d: upgrade rocecap", version, currentVersion)
		}
	}
	return nil
}
