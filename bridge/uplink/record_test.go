package uplink

import (
	"testing"

	"github.com/wrenmq/wrenmq/bridge/uplink/upstream"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/varint"
)

func TestRecordDecodesEarlierAndLaterVersions(t *testing.T) {
	expected := record{id: 7, name: "up", identity: "xyz", upstreamState: upstream.State{Filters: []string{"a/#", "b"}}}
	must.Equal(t, must.Get(decodeRecord(7, []byte("\x02up\x03xyz\x03a/#\x01b"))), expected)

	expected.upstreamState.SessionClientID, expected.upstreamState.HasEchoFilter = "gateway", true
	must.Equal(t, must.Get(decodeRecord(7, expected.encode())), expected)
	withLaterFields := varint.AppendBytes(varint.Append(expected.encode(), 1<<40), "later")
	must.Equal(t, must.Get(decodeRecord(7, withLaterFields)), expected)

	_, err := decodeRecord(7, []byte("\x02up\x03xyz\x09a/#"))
	must.ErrorContains(t, err, "cannot decode uplink record 7")
}
