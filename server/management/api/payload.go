package api

import (
	"encoding/base64"
	"errors"
	"strconv"
	"unicode/utf8"
)

// Payload is a message body, as text if it is valid UTF-8 and otherwise in base64.
type Payload struct {
	Text string `json:"payload"`
	// Encoding is "string" or "base64". Empty means "string".
	Encoding string `json:"payload_encoding"`
}

func newPayload(body []byte) Payload {
	if utf8.Valid(body) {
		return Payload{string(body), "string"}
	}
	return BinaryPayload(body)
}

// BinaryPayload encodes body in base64.
func BinaryPayload(body []byte) Payload {
	return Payload{base64.StdEncoding.EncodeToString(body), "base64"}
}

// TruncatedPayload encodes prefix, the start of a body of fullSize bytes. If the
// truncation splits a UTF-8 sequence, it drops that sequence so that text stays text.
func TruncatedPayload(prefix []byte, fullSize int) Payload {
	for tailLength := 1; len(prefix) < fullSize && tailLength < utf8.UTFMax && tailLength <= len(prefix); tailLength++ {
		if head, tail := prefix[:len(prefix)-tailLength], prefix[len(prefix)-tailLength:]; !utf8.FullRune(tail) && utf8.Valid(head) {
			return newPayload(head)
		}
	}
	return newPayload(prefix)
}

// Bytes decodes the body.
func (p Payload) Bytes() ([]byte, error) {
	switch p.Encoding {
	case "", "string":
		return []byte(p.Text), nil
	case "base64":
		return base64.StdEncoding.DecodeString(p.Text)
	}
	return nil, errors.New("payload_encoding must be string or base64, not " + strconv.Quote(p.Encoding))
}
