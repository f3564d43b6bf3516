package mqttcodec

// BackpressureProperty names a user property that only WrenMQ defines. An uplink
// sends it in CONNECT. A server that repeats it in CONNACK promises to slow down
// or refuse publishers instead of discarding messages that it has acknowledged.
const BackpressureProperty = "x-wrenmq-backpressure"

// HasUser reports whether the block has a user property with the given name.
func (b Properties) HasUser(name string) bool {
	for p := range b.All() {
		if p.ID == UserProperty && string(p.Name) == name {
			return true
		}
	}
	return false
}
