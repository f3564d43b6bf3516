package mqttcodec

import (
	"bytes"
	"testing"
)

func TestTopicNameChecksEveryByteAtEveryOffset(t *testing.T) {
	for length := 1; length <= 25; length++ {
		for offset := range length {
			for c := range 256 {
				topic := bytes.Repeat([]byte("a"), length)
				topic[offset] = byte(c)
				valid := c >= 0x20 && c < 0x7F && c != '+' && c != '#'
				if err := CheckTopicName(topic); (err == nil) != valid {
					t.Fatalf("%q: %v", topic, err)
				}
			}
		}
	}
	if CheckTopicName(bytes.Repeat([]byte("a"), 65536)) == nil { // 5.0 and 3.1.1 [MQTT-4.7.3-3]
		t.Error("an overlong topic passes")
	}
}

func TestSplitShared(t *testing.T) {
	for full, expected := range map[string][2]string{"$share/g/a/#": {"g", "a/#"}, "$share/g//": {"g", "/"}, "$shared/a": {"", "$shared/a"}} {
		if group, filter, err := SplitShared([]byte(full)); err != nil || [2]string{string(group), string(filter)} != expected {
			t.Errorf("%s: %q, %q, %v", full, group, filter, err)
		}
	}
}
