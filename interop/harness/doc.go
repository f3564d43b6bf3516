// Package harness runs real programs for tests: the built wrenmq, RabbitMQ, Mosquitto and clients.
//
// It needs Linux and the build tag interop. Every server listens on loopback only, and is killed
// when the test that started it ends. A missing program fails the test; .ci/install-interop
// installs all of them.
package harness
