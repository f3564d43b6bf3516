// Package interop tests the built wrenmq with third-party clients: pika, Celery, amqplib,
// RabbitMQ's Java client, mosquitto_pub and mosquitto_sub, and MQTT.js in Chromium.
//
//	.ci/install-interop
//	go test -tags interop ./interop/...
//
// The programs in testdata check what they receive, and exit with a nonzero status on a mismatch.
package interop
