package amqpcodec

import (
	"bytes"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/wrenmq/wrenmq/internal/fieldtable"
)

const allPropertiesBlock = "\xFF\xFC\x02ct\x02ce" + encodedArguments + "\x02\x09\x02ci\x02rt\x02ex\x02mi" + encodedTag + "\x02ty\x02ui\x02ai\x02cl"

func TestPropertiesEncodeAndDecode(t *testing.T) {
	for block, expected := range map[string]Properties{
		NoProperties:                      {},
		"\x10\x00\x02":                    {Flags: HasDeliveryMode, DeliveryMode: Persistent},
		"\x08\x00\x00":                    {Flags: HasPriority},
		"\x04\x00\x00":                    {Flags: HasCorrelationID, CorrelationID: []byte{}},
		"\x20\x00" + encodeLongString(""): {Flags: HasHeaders, Headers: fieldtable.Table{}},
		allPropertiesBlock: {
			Flags: 0xFFFC, ContentType: []byte("ct"), ContentEncoding: []byte("ce"), Headers: fieldtable.Table(testArguments),
			DeliveryMode: 2, Priority: 9, CorrelationID: []byte("ci"), ReplyTo: []byte("rt"),
			Expiration: []byte("ex"), MessageID: []byte("mi"), Timestamp: testTag, Type: []byte("ty"),
			UserID: []byte("ui"), AppID: []byte("ai"), ClusterID: []byte("cl"),
		},
	} {
		actual := Properties{ReplyTo: []byte("stale")}
		if err := actual.Decode([]byte(block)); err != nil || !reflect.DeepEqual(actual, expected) {
			t.Errorf("%q decodes as %+v, %v", block, actual, err)
		}
		if actual := expected.Append(nil); string(actual) != block {
			t.Errorf("%q encodes as %q", block, actual)
		}
		for length := 1; length < len(block); length++ {
			expectError(t, validateProperties([]byte(block[:length])), FrameError, "size")
		}
		expectError(t, validateProperties([]byte(block+"x")), FrameError, "size")
	}
	expectError(t, validateProperties([]byte("\x00\x01\x00\x00")), SyntaxError, "0x0001")
	expectError(t, validateProperties([]byte("\x20\x00"+encodeLongString("\x01k?"))), SyntaxError, "unknown type")
}

func TestRandomPropertiesRoundTrip(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	for range 500 {
		var p, actual Properties
		randomizeFields(rng, &p)
		block := p.Append(nil)
		if err := actual.Decode(block); err != nil || actual.Flags != p.Flags&^3 || !bytes.Equal(actual.Append(nil), block) {
			t.Fatalf("%+v round-tripped as %+v, %v", p, actual, err)
		}
	}
}

func TestContentEncoding(t *testing.T) {
	expected := bytes.Join([][]byte{
		encodeFrame(TypeHeader, "\x00\x3C\x00\x00\x00\x00\x00\x00\x00\x00\x00\x05"+NoProperties),
		encodeFrame(TypeBody, "abc"), encodeFrame(TypeBody, "de"),
	}, nil)
	if actual := AppendContent(nil, testChannel, nil, []byte("abcde"), Overhead+3); !bytes.Equal(actual, expected) {
		t.Errorf("actual %q, expected %q", actual, expected)
	}
}

func TestBodyIsSplitByFrameMax(t *testing.T) {
	const maxPayload = MinFrameMax - Overhead
	for size, expectedFrameCount := range map[int]int{0: 0, 1: 1, maxPayload: 1, maxPayload + 1: 2, 3 * maxPayload: 3} {
		body := bytes.Repeat([]byte("0123456"), size)[:size]
		encoded := AppendContent(nil, 1, []byte(allPropertiesBlock), body, MinFrameMax)
		if actual := ContentSize(len(allPropertiesBlock), size, MinFrameMax); actual != len(encoded) {
			t.Errorf("body of %d: ContentSize %d, appended %d", size, actual, len(encoded))
		}
		var payloads [][]byte
		for len(encoded) > 0 {
			f, n, err := Parse(encoded, MinFrameMax)
			if err != nil {
				t.Fatal(err)
			}
			payloads, encoded = append(payloads, f.Payload), encoded[n:]
		}
		bodySize, block, err := DecodeContentHeader(payloads[0])
		if err != nil || bodySize != uint64(size) || string(block) != allPropertiesBlock {
			t.Errorf("body of %d: header says %d, %q, %v", size, bodySize, block, err)
		}
		if len(payloads)-1 != expectedFrameCount || !bytes.Equal(bytes.Join(payloads[1:], nil), body) {
			t.Errorf("body of %d: wrong content in %d frames", size, len(payloads)-1)
		}
	}
}

func TestDecodeContentHeaderRejectsMalformedInput(t *testing.T) {
	header := []byte("\x00\x32\x00\x00" + encodedTag + NoProperties)
	_, _, err := DecodeContentHeader(header)
	expectError(t, err, UnexpectedFrame, "class 50")
	for length := range header {
		_, _, err := DecodeContentHeader(header[:length])
		expectError(t, err, FrameError, "too short")
	}
}

// validateProperties checks a block as the broker does one from a peer.
func validateProperties(block []byte) error {
	var p Properties
	if err := p.Decode(block); err != nil {
		return err
	}
	return ValidateTable(p.Headers)
}
