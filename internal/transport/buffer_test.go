package transport

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestBufferMatchesSliceModel(t *testing.T) {
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	var buffer Buffer
	var model []byte
	for range 2000 {
		data := make([]byte, random.IntN(1<<random.IntN(18)))
		_, _ = source.Read(data)
		buffer.write(data)
		model = append(model, data...)
		n := min(len(model), random.IntN(1<<random.IntN(20)))
		buffer.discard(n)
		model = model[n:]
		if !bytes.Equal(buffer.Bytes(), model) {
			t.Fatal("the content differs")
		}
		if memory := cap(buffer.data); memory > 4*max(len(model), 256) || len(model) == 0 && memory > 0 {
			t.Fatalf("%d bytes take %d", len(model), memory)
		}
	}
}

func TestDeclaredPacketSizeBoundsCopiesAndCapacity(t *testing.T) {
	const packet = 16<<20 + 30
	var buffer Buffer
	copied := 0
	for buffer.size() < packet {
		before := cap(buffer.data)
		buffer.Reserve(minReadSize)
		buffer.Commit(min(9000, packet-buffer.size()))
		if buffer.size() < packet {
			buffer.discardAndReserve(0, packet)
		}
		if cap(buffer.data) != before {
			copied += buffer.size()
		}
		if memory := cap(buffer.data); memory > min(2*maxGrowthFactor*buffer.size(), packet+packet/8) {
			t.Fatalf("%d bytes take %d", buffer.size(), memory)
		}
	}
	if copied > packet/4 {
		t.Errorf("copied %d bytes to gather %d", copied, packet)
	}
	buffer.discardAndReserve(packet-minReadSize, 2*minReadSize)
	if cap(buffer.data) > 2*readSize {
		t.Errorf("the next, smaller packet keeps %d bytes", cap(buffer.data))
	}
}

func TestBufferCopiesALargePacketInLinearTime(t *testing.T) {
	var buffer Buffer
	copied := 0
	for buffer.size() < 16<<20 {
		before := cap(buffer.data)
		buffer.write(make([]byte, 1460))
		if cap(buffer.data) != before {
			copied += buffer.size()
		}
		buffer.discard(0)
	}
	if copied > 3*buffer.size() {
		t.Errorf("copied %d bytes to gather %d", copied, buffer.size())
	}
}
