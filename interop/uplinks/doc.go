// Package uplinks tests and measures uplinks against RabbitMQ and Mosquitto. It
// needs the build tag interop.
package uplinks
