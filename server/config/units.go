package config

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// Size is a number of bytes, written as "64MB", "16MiB" or 1024.
type Size int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	// A comma would be skipped, and turn "1,5GB" into fifteen.
	if err != nil || n > math.MaxInt64 || strings.Contains(string(text), ",") {
		return fmt.Errorf(`%q is not a size: write one like "64MB" or "1.5GiB"`, text)
	}
	*s = Size(n)
	return nil
}

func (s Size) String() string { return strings.ReplaceAll(humanize.IBytes(uint64(s)), " ", "") }

// Duration is a span of time, written as "30s", "1h30m" or "7d". It is a struct
// so that the decoder does not take a bare number for nanoseconds.
type Duration struct{ time.Duration }

// unitless marks a number without a unit until Check rejects it. An error from
// UnmarshalText would have no line number.
const unitless = -1

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) (err error) {
	s := strings.ReplaceAll(string(text), " ", "")
	if n, err := strconv.ParseFloat(s, 64); err == nil && n != 0 {
		d.Duration = unitless
		return nil
	}
	if number, ok := strings.CutSuffix(s, "d"); ok {
		var days float64
		days, err = strconv.ParseFloat(number, 64)
		s = strconv.FormatFloat(24*days, 'f', -1, 64) + "h"
	}
	if err == nil {
		d.Duration, err = time.ParseDuration(s)
	}
	if err != nil || d.Duration < 0 {
		return fmt.Errorf(`%q is not a duration: write one like "30s", "1h30m" or "7d"`, text)
	}
	return nil
}
