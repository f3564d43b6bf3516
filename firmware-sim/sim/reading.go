// Package sim simulates a fleet of battery-powered MQTT sensors and their AMQP backend, using
// third-party client libraries. It tracks which messages the broker acknowledged and which it
// delivered.
package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"
)

// The last level of a device's topics.
const (
	leafReading = "reading"
	leafStatus  = "status"
	leafCommand = "cmd"
)

const devicesPerSite = 100

func formatDeviceTopic(device int, leaf string) string {
	return fmt.Sprintf("site/%d/dev/%06d/%s", device/devicesPerSite, device, leaf)
}

// reading is the JSON payload that a device reports.
type reading struct {
	BootID  uint32  `json:"boot"` // random per run of a fleet, since Seq restarts at 1
	Device  int     `json:"device"`
	Seq     uint64  `json:"seq"`
	QoS     byte    `json:"qos"`
	Celsius float64 `json:"celsius"`
	Battery int     `json:"battery"`
}

// addJitter returns a random duration from 0.5 to 1.5 times d.
func addJitter(d time.Duration) time.Duration { return d/2 + rand.N(d+1) }

// computeBackoff returns the retry delay after failureCount consecutive failures.
func computeBackoff(failureCount int) time.Duration {
	return addJitter(100 * time.Millisecond << min(failureCount, 4))
}

// sleepContext sleeps for d, or until ctx is done.
func sleepContext(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
