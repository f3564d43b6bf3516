package management

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/wrenmq/wrenmq/internal/textfile"
)

// jsonObject is for response bodies that no Go code decodes.
type jsonObject = map[string]any

// decodeJSON decodes one JSON document, which may have a byte-order mark.
func decodeJSON(text []byte, target any) error {
	text = textfile.Decode(text)
	if !utf8.Valid(text) {
		return errors.New("the text is not UTF-8")
	}
	err := json.Unmarshal(text, target)
	getLineNumber := func(offset int64) int { return 1 + bytes.Count(text[:offset], []byte("\n")) }
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d is not JSON: %w", getLineNumber(e.Offset), err)
	}
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if e.Field == "" {
			return fmt.Errorf("expected a JSON object, not %s", e.Value)
		}
		return fmt.Errorf("%s cannot be %s", e.Field, strings.Replace("a JSON "+e.Value, "bool", "boolean", 1))
	}
	return err
}

// emptyIfNil makes a nil slice encode as [] instead of null.
func emptyIfNil[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
