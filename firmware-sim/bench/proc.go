package bench

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"time"
)

// hasProcFS is true if the operating system provides process statistics in /proc.
const hasProcFS = runtime.GOOS == "linux"

// processUsage is the resource usage of a process, summed over its threads.
type processUsage struct {
	cpuTime                          time.Duration
	residentBytes, peakResidentBytes int64
	writtenBytes                     int64 // written to storage, or -1 if /proc/PID/io is unreadable
}

func readUsage(pid int) (processUsage, error) {
	dir := "/proc/" + strconv.Itoa(pid)
	stat, err := os.ReadFile(dir + "/stat")
	if err != nil {
		return processUsage{}, fmt.Errorf("measure process %d: %w", pid, err)
	}
	status, err := os.ReadFile(dir + "/status")
	if err != nil {
		return processUsage{}, fmt.Errorf("measure process %d: %w", pid, err)
	}
	io, _ := os.ReadFile(dir + "/io") // Only the owner of the process can read this file.
	return parseUsage(stat, status, io), nil
}

func parseUsage(stat, status, io []byte) processUsage {
	// Field indexes are relative to the end of the command name, which may contain spaces.
	const utimeIndex, clockTick = 11, 10 * time.Millisecond
	var u processUsage
	if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > utimeIndex+1 {
		u.cpuTime = time.Duration(parseInt(fields[utimeIndex])+parseInt(fields[utimeIndex+1])) * clockTick
	}
	u.residentBytes = max(parseLabeledInt(status, "VmRSS"), 0) << 10
	u.peakResidentBytes = max(parseLabeledInt(status, "VmHWM"), 0) << 10
	u.writtenBytes = parseLabeledInt(io, "write_bytes")
	return u
}

// parseLabeledInt returns the number on the line of text that begins with label, or -1 if there is
// none.
func parseLabeledInt(text []byte, label string) int64 {
	_, rest, _ := bytes.Cut(text, []byte("\n"+label+":"))
	for field := range bytes.FieldsSeq(rest) {
		return parseInt(field)
	}
	return -1
}

func parseInt(field []byte) int64 {
	n, _ := strconv.ParseInt(string(field), 10, 64) // The kernel's output is well-formed.
	return n
}
