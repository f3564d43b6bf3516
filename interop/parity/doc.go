// Package parity runs one set of scenarios against WrenMQ and RabbitMQ, and compares what a client
// observes. Every intended difference is listed in differences_test.go.
//
// The tests need the build tag interop. With -v they log the observations of RabbitMQ.
package parity
