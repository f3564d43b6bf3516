package config

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/wrenmq/wrenmq/internal/textfile"
)

// configFile is a settings configFile.
type configFile struct {
	path string
	// lines maps each key and table to its line number. The first [[listener]] has the key
	// listener.0.
	lines map[string]int
}

// keyError is a validation error for one key, found after decoding.
type keyError struct{ key, text string }

func (e *keyError) Error() string { return e.text }

func newKeyError(key, format string, args ...any) error {
	return &keyError{key, fmt.Sprintf(format, args...)}
}

// addLineNumber prefixes a keyError with the file's path and the line of its key, if the
// file sets that key.
func (f *configFile) addLineNumber(err error) error {
	if bad, ok := errors.AsType[*keyError](err); ok && f.lines[bad.key] > 0 {
		return fmt.Errorf("%s:%d: %w", f.path, f.lines[bad.key], err)
	}
	return err
}

// indexKeyLines fills f.lines from text, which must be valid TOML.
func (f *configFile) indexKeyLines(text []byte) {
	f.lines = map[string]int{}
	repeats := map[string]int{}
	var p unstable.Parser
	var table []string
	for p.Reset(text); p.NextExpression(); {
		e := p.Expression()
		var key []string
		var line int
		for parts := e.Key(); parts.Next(); {
			key, line = append(key, string(parts.Node().Data)), p.Shape(parts.Node().Raw).Start.Line
		}
		switch name := strings.Join(key, "."); e.Kind {
		case unstable.KeyValue:
			key = slices.Concat(table, key)
		case unstable.ArrayTable:
			key = append(key, strconv.Itoa(repeats[name]))
			repeats[name]++
			fallthrough
		default:
			table = key
		}
		f.lines[strings.Join(key, ".")] = line
	}
}

// read decodes the file into c, overriding the keys that it sets. An error names the
// file, the line and, if possible, the fix.
func (f *configFile) read(c *Config) error {
	path := f.path
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	text = textfile.Decode(text)
	err = toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(c)

	var unknown *toml.StrictMissingError
	var bad *toml.DecodeError
	switch {
	case errors.As(err, &unknown):
		first := &unknown.Errors[0]
		line, _ := first.Position()
		return fmt.Errorf("%s:%d: unknown key %s: %s", path, line, strings.Join(first.Key(), "."), suggestKey(first.Key()))
	case errors.As(err, &bad):
		line, column := bad.Position()
		return fmt.Errorf("%s:%d: %s", path, line, describeDecodeError(bad, characterAt(text, line, column)))
	case err != nil:
		return fmt.Errorf("%s: %w", path, err)
	}
	f.indexKeyLines(text)
	return nil
}

// characterAt returns the character at line and column, which are one-based and count
// bytes, as in the decoder's errors.
func characterAt(text []byte, line, column int) (r rune) {
	if lines := bytes.Split(text, []byte("\n")); line <= len(lines) && column <= len(lines[line-1]) {
		r, _ = utf8.DecodeRune(lines[line-1][column-1:])
	}
	return r
}

// describeDecodeError describes a type mismatch in TOML terms instead of Go types. It
// also names an unexpected non-ASCII character, such as a curly quote, of which the
// decoder reports only the first byte.
func describeDecodeError(bad *toml.DecodeError, at rune) string {
	message := strings.TrimPrefix(bad.Error(), "toml: ")
	if at >= utf8.RuneSelf && at != utf8.RuneError {
		return fmt.Sprintf("%#U cannot stand here: use plain spaces and straight quotes", at)
	}
	if strings.Contains(message, "escape") {
		return message + ": put text with backslashes in 'single quotes'"
	}
	key := strings.Join(bad.Key(), ".")
	t, known := listKeyTypes()[key]
	if !known || !strings.HasPrefix(message, "cannot ") {
		return message
	}
	forms := map[reflect.Kind]string{
		reflect.String: "text in quotes",
		reflect.Bool:   "true or false",
		reflect.Slice:  "a list in [brackets]",
		reflect.Int:    "a whole number",
	}
	if form, ok := forms[t.Kind()]; ok {
		return key + " takes " + form
	}
	return message
}

// suggestKey returns a hint for the unknown key at path: a similar key, or else the
// valid keys of its table.
func suggestKey(path []string) string {
	normalize := strings.NewReplacer("-", "", "_", "").Replace
	table, name := path[:len(path)-1], normalize(strings.ToLower(path[len(path)-1]))
	var siblings, similarKeys []string
	for key := range listKeyTypes() {
		parts := strings.Split(key, ".")
		last := parts[len(parts)-1]
		if slices.Equal(parts[:len(parts)-1], table) {
			siblings = append(siblings, last)
		}
		if normalize(last) == name {
			similarKeys = append(similarKeys, key)
		}
	}
	if len(similarKeys) > 0 {
		slices.Sort(similarKeys)
		return "did you mean " + strings.Join(similarKeys, " or ") + "? A key belongs to the [table] above it"
	}
	slices.Sort(siblings)
	return "the keys here are " + strings.Join(siblings, ", ")
}

// listKeyTypes returns the type of every key and table, by its dotted name.
func listKeyTypes() map[string]reflect.Type {
	types := map[string]reflect.Type{}
	var add func(prefix string, t reflect.Type)
	add = func(prefix string, t reflect.Type) {
		if t.Kind() == reflect.Slice {
			t = t.Elem()
		}
		if t.Kind() != reflect.Struct {
			return
		}
		for field := range t.Fields() {
			if name := field.Tag.Get("toml"); name != "" {
				types[prefix+name] = field.Type
				if field.Type.Kind() == reflect.Pointer {
					types[prefix+name] = field.Type.Elem()
				}
				add(prefix+name+".", field.Type)
			}
		}
	}
	add("", reflect.TypeFor[Config]())
	return types
}
