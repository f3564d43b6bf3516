package sim

import (
	"context"
	"errors"
	"net"
	"time"
)

const (
	keepAlive     = 30 * time.Second
	sessionExpiry = time.Hour
	willPayload   = "link lost"
)

var (
	errConnectionLost  = errors.New("the connection to the broker was lost")
	errQoS2Unsupported = errors.New("the broker does not offer QoS 2: run with --qos2 0")
)

// mqttClient wraps a device's MQTT library. It keeps the client's session state between
// connections, and reports the state of each publish to an [inflightReading].
type mqttClient interface {
	// connect resumes the session and retransmits the packet in flight. With cleanStart it discards
	// the session instead.
	connect(ctx context.Context, conn net.Conn, cleanStart bool) (sessionPresent bool, err error)
	subscribe(ctx context.Context, topic string) error
	// publish does not wait for the acknowledgement. The message may be in flight even if publish
	// returns an error.
	publish(ctx context.Context, topic string, qos byte, payload []byte) error
	// connectionLost returns a channel that is closed when the connection fails.
	connectionLost() <-chan struct{}
	// disconnect must follow each successful connect, even if the connection has failed.
	disconnect()
}

// clientConfig holds a device's CONNECT parameters and its command handler.
type clientConfig struct {
	clientID, username, password string
	willTopic                    string
	onCommand                    func()
}
