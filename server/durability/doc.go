// Package durability contains only tests: those that put a whole broker through
// power cuts, kills, full or slow disks and wrong clocks, and those that measure its
// memory and wear. docs/storage.md says how to run the long ones.
package durability
