package bench

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strings"
)

// topicToRoutingKey converts the benchmark's topics and filters to AMQP routing and binding keys.
var topicToRoutingKey = strings.NewReplacer("/", ".", "+", "*")

// formatDeviceTopic returns a name like site/3/dev/000123/temp, whose length is the same for every device.
func formatDeviceTopic(device int, leaf string) string {
	return fmt.Sprintf("site/%d/dev/%06d/%s", device%10, device, leaf)
}

// formatTopic returns the nth topic of a device. If Topics is above 1, the site level is n in
// hexadecimal.
func (w *Workload) formatTopic(device, n int) string {
	if w.Topics > 1 {
		return fmt.Sprintf("site/%08x/dev/%06d/temp", n, device)
	}
	return formatDeviceTopic(device, "temp")
}

// putSiteLevel writes n to dst as the eight hexadecimal digits of a site level.
func putSiteLevel(dst []byte, n uint32) {
	var site [4]byte
	binary.BigEndian.PutUint32(site[:], n)
	hex.Encode(dst, site[:])
}

// parseDeviceNumber returns the device number in a topic or routing key, or -1 if topic is too
// short.
func parseDeviceNumber(topic []byte) int {
	if len(topic) < len("site/3/dev/000123/temp") {
		return -1
	}
	device := 0
	for _, digit := range topic[len(topic)-len("000123/temp"):][:6] {
		device = device*10 + int(digit-'0')
	}
	return device
}

// formatFilter returns the topic filter of subscriber i.
func (w *Workload) formatFilter(i int) string {
	switch {
	case w.Routing == Pairs:
		return fmt.Sprintf("site/+/dev/%06d/temp", i)
	case w.To == AMQP:
		return "site/#"
	case w.Routing == Shared:
		return "$share/bench/site/+/dev/+/temp"
	}
	return "site/+/dev/+/temp"
}

// formatNonMatchingFilter returns the nth of a series of filters that share a prefix with the
// published topics but match none of them.
func formatNonMatchingFilter(n int) string {
	if n%2 == 0 {
		return fmt.Sprintf("site/+/dev/%06d/alarm/#", n/2)
	}
	return fmt.Sprintf("site/%08x/dev/+/alarm", n/2)
}
