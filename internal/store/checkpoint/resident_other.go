//go:build !linux

package checkpoint

// Other systems manage the residency of mapped files by themselves.

func unmapPages([]byte)            {}
func readResidentFileBytes() int64 { return 0 }
