package mqttcodec

import "testing"

func TestHeaderSizeIsKnownBeforeBody(t *testing.T) {
	for words, size := range map[string]int{"30 7f": 129, "30 8001": 131, "30 808001": 16388, "30 ffffff7f": MaxSize} {
		buf := parseWireNotation(words)
		if h, ok, err := ReadHeader(buf); !ok || err != nil || h.Size() != size {
			t.Errorf("%s: %+v, %v, %v", words, h, ok, err)
		}
		for n := range buf {
			if _, ok, err := ReadHeader(buf[:n]); ok || err != nil {
				t.Errorf("%s cut at %d: %v, %v", words, n, ok, err)
			}
		}
	}
}

func TestHeaderRefusesOverlongLengths(t *testing.T) {
	for _, words := range []string{"30 8000", "30 ff8000", "30 ffffffff"} { // [MQTT-1.5.5-1]
		if _, ok, err := ReadHeader(parseWireNotation(words)); ok || err == nil {
			t.Errorf("%s: %v, %v", words, ok, err)
		}
	}
}
