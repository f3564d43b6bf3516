// Package textfile decodes user-edited text files, which may have a byte-order mark or
// be UTF-16.
package textfile

import (
	"bytes"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns a file's text without its byte-order mark, and as UTF-8 if it was
// UTF-16, which is what Windows PowerShell's > writes.
func Decode(content []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), content) // these decoders cannot fail
	return text
}

// Password returns the decoded content without leading and trailing line breaks.
func Password(content []byte) string { return string(bytes.Trim(Decode(content), "\r\n")) }

// ReadPEM reads and decodes a PEM file. It also removes the byte-order marks inside
// concatenated files, since each would hide the following block from the parser.
func ReadPEM(path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	return bytes.ReplaceAll(Decode(content), []byte("\uFEFF"), nil), err
}
