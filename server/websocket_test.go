package server_test

import (
	"testing"

	"github.com/gorilla/websocket"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/server/config"
	"github.com/wrenmq/wrenmq/server/servertest"
)

func TestMQTTOverWebSocket(t *testing.T) {
	b := servertest.Start(t)
	dialer := websocket.Dialer{Subprotocols: []string{"mqttv3.1", "mqtt"}}
	conn, response, err := dialer.Dial(b.URL(config.WS), nil)
	must.NoError(t, err)
	defer response.Body.Close()
	defer conn.Close()
	must.Equal(t, conn.Subprotocol(), "mqtt") // 5.0 and 3.1.1 [MQTT-6.0.0-4]

	const connect, ping = "\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01c", "\xc0\x00"
	for _, part := range []string{connect[:5], connect[5:] + ping + ping[:1], ping[1:]} { // 5.0 and 3.1.1 [MQTT-6.0.0-2]
		must.NoError(t, conn.WriteMessage(websocket.BinaryMessage, []byte(part)))
	}
	const expected = "\x20\x02\x00\x00\xd0\x00\xd0\x00"
	var actual []byte
	for len(actual) < len(expected) {
		kind, data, err := conn.ReadMessage()
		must.NoError(t, err)
		must.Equal(t, kind, websocket.BinaryMessage)
		actual = append(actual, data...)
	}
	must.Equal(t, string(actual), expected)

	must.NoError(t, conn.WriteMessage(websocket.TextMessage, []byte("0"))) // 5.0 and 3.1.1 [MQTT-6.0.0-1]
	_, _, err = conn.ReadMessage()
	must.Equal(t, websocket.IsCloseError(err, websocket.CloseUnsupportedData), true)
}
