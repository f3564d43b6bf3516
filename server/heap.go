package server

import (
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/wrenmq/wrenmq/internal/pool"
)

const (
	// gcPercent limits heap growth more than Go's default of 100. Forwarding messages
	// produces little garbage, so the extra collections cost little CPU time.
	gcPercent = 40

	heapCheckInterval = 2 * time.Second
	// maxIdleAllocationBytes is the most that may be allocated in one interval for the
	// process to count as idle.
	maxIdleAllocationBytes = 256 << 10
	// minReleaseBytes is the least garbage for which a collection is forced.
	minReleaseBytes = 1 << 20
	// maxUnproductiveCollections end the forced collections after a burst. Pools release
	// memory gradually: sync.Pool after two collections, and Badger's one buffer at a time.
	maxUnproductiveCollections = 3
)

// RunHeapTrimmer lowers the GC target, and returns free heap memory to the operating system
// after each burst, until stop is closed. The runtime alone would retain it for minutes.
// It affects the whole process, so only package main calls it.
func RunHeapTrimmer(stop <-chan struct{}) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	readHeapStats := func() (allocated, live uint64) {
		metrics.Read(samples)
		return samples[0].Value.Uint64() + pool.LargeBytes(), samples[1].Value.Uint64()
	}
	var previous, allocatedAtRelease uint64 // cumulative allocated bytes at the last check and the last release
	remainingCollections := 0
	for tick := time.Tick(heapCheckInterval); ; {
		select {
		case <-tick:
		case <-stop:
			return
		}
		allocated, live := readHeapStats()
		isIdle := allocated-previous < maxIdleAllocationBytes
		previous = allocated
		if allocated-allocatedAtRelease > max(minReleaseBytes, live/16) {
			remainingCollections = maxUnproductiveCollections
		}
		if !isIdle || remainingCollections == 0 {
			continue
		}
		debug.FreeOSMemory()
		allocatedAtRelease = allocated
		if _, liveAfter := readHeapStats(); liveAfter+minReleaseBytes > live {
			remainingCollections--
		}
	}
}
