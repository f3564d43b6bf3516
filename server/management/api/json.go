package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/wrenmq/wrenmq/internal/fieldtable"
)

// RabbitMQ accepts several JSON types for one field, and its tools rely on that.
// The types in this file decode each form that RabbitMQ accepts.

// Flag is a JSON boolean, optionally quoted.
type Flag bool

// UnmarshalJSON implements json.Unmarshaler.
func (f *Flag) UnmarshalJSON(text []byte) error {
	if json.Unmarshal(bytes.Trim(text, `"`), (*bool)(f)) != nil {
		return fmt.Errorf("%.40s is neither true nor false", text)
	}
	return nil
}

// Integer is a JSON integer, optionally quoted.
type Integer int64

// UnmarshalJSON implements json.Unmarshaler.
func (n *Integer) UnmarshalJSON(text []byte) error {
	if json.Unmarshal(bytes.TrimSuffix(bytes.Trim(text, `"`), []byte(".0")), (*int64)(n)) != nil {
		return fmt.Errorf("%.40s is not an integer", text)
	}
	return nil
}

// Names is a JSON array of strings, or one comma-separated string. It encodes as an
// array, never as null.
type Names []string

// UnmarshalJSON implements json.Unmarshaler.
func (n *Names) UnmarshalJSON(text []byte) error {
	var joined string
	if json.Unmarshal(text, &joined) != nil {
		return json.Unmarshal(text, (*[]string)(n))
	}
	*n = strings.FieldsFunc(joined, func(r rune) bool { return r == ',' || r == ' ' })
	return nil
}

// MarshalJSON implements json.Marshaler.
func (n Names) MarshalJSON() ([]byte, error) { return json.Marshal(append([]string{}, n...)) }

// Table is an AMQP field table, encoded as a JSON object. [] decodes as an empty table.
type Table fieldtable.Table

// UnmarshalJSON implements json.Unmarshaler.
func (t *Table) UnmarshalJSON(text []byte) error {
	var fields map[string]any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&fields); err != nil && string(text) != "[]" {
		return err
	}
	table, err := fieldtable.TableFromMap(fields)
	*t = Table(table)
	return err
}

// MarshalJSON implements json.Marshaler.
func (t Table) MarshalJSON() ([]byte, error) { return json.Marshal(fieldtable.Table(t).Map()) }
