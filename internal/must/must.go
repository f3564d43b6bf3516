// Package must is the set of assertions and waits that all tests share. Only
// tests and test support packages import it.
package must

import (
	"os"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"
)

const (
	// Timeout bounds each wait. It is long so that a loaded machine passes.
	Timeout      = 30 * time.Second
	pollInterval = 5 * time.Millisecond
)

// Do panics if err is not nil. Unlike NoError it works on any goroutine.
func Do(err error) {
	if err != nil {
		panic(err)
	}
}

// Get returns value, or panics as Do does.
func Get[T any](value T, err error) T {
	Do(err)
	return value
}

// NoError fails the test if err is not nil.
func NoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s\nunexpected error: %v", readCallerSource(), err)
	}
}

// ErrorContains fails the test unless err is an error whose text has substring.
func ErrorContains(t testing.TB, err error, substring string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), substring) {
		t.Fatalf("%s\nactual error: %v\nexpected an error containing %q", readCallerSource(), err, substring)
	}
}

// Equal fails the test unless actual and expected are deeply equal. The failure
// quotes the calling line, which names the compared expressions.
func Equal[T any](t testing.TB, actual, expected T) {
	t.Helper()
	if !reflect.DeepEqual(actual, expected) {
		t.Fatalf("%s\n  actual: %#v\nexpected: %#v", readCallerSource(), actual, expected)
	}
}

// WaitUntil polls condition until it is true, and fails the test after Timeout.
// description completes "waiting until". In a synctest bubble it uses fake time.
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	if !Poll(Timeout, pollInterval, condition) {
		t.Fatalf("timeout after %v waiting until %s", Timeout, description)
	}
}

// WaitUntilEqual polls getActual until its result is deeply equal to expected.
// After Timeout it fails the test with the last result.
func WaitUntilEqual[T any](t testing.TB, getActual func() T, expected T) {
	t.Helper()
	var actual T
	isEqual := func() bool {
		actual = getActual()
		return reflect.DeepEqual(actual, expected)
	}
	if !Poll(Timeout, pollInterval, isEqual) {
		t.Fatalf("%s\ntimeout after %v\n  actual: %#v\nexpected: %#v", readCallerSource(), Timeout, actual, expected)
	}
}

// Receive returns the next value of channel, and fails the test after Timeout.
func Receive[T any](t testing.TB, channel <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-channel:
	case <-time.After(Timeout):
		t.Fatalf("%s\ntimeout after %v waiting for a %T", readCallerSource(), Timeout, value)
	}
	return value
}

// Poll calls condition every interval until it is true, and returns false after
// timeout. It is for waits that need another timeout or failure message than WaitUntil's.
func Poll(timeout, interval time.Duration, condition func() bool) bool {
	deadline := time.Now().Add(timeout)
	for !condition() {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(interval)
	}
	return true
}

// readCallerSource returns the source line that called the exported function of
// this package, or "" if the source file is not readable.
func readCallerSource() string {
	_, path, line, _ := runtime.Caller(2)
	source, _ := os.ReadFile(path)
	lines := strings.Split(string(source), "\n")
	if line > len(lines) {
		return ""
	}
	return strings.TrimSpace(lines[line-1])
}
