// This example is a thermostat: it reads the devices' temperatures from a queue,
// and switches their fans.
//
//	go run ./examples/go [amqp://user:password@host]
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

func main() {
	url := "amqp://guest:guest@localhost"
	if len(os.Args) > 1 {
		url = os.Args[1]
	}
	log.Fatal(run(url))
}

func run(url string) error {
	conn, err := amqp.Dial(url)
	if err != nil {
		return err
	}
	defer conn.Close()
	channel, err := conn.Channel()
	if err != nil {
		return err
	}
	// The MQTT topic devices/attic/temperature is the routing key devices.attic.temperature.
	// The queue is durable, so it collects readings while this program is not running.
	if _, err := channel.QueueDeclare("temperatures", true, false, false, false, nil); err != nil {
		return err
	}
	if err := channel.QueueBind("temperatures", "devices.*.temperature", "amq.topic", false, nil); err != nil {
		return err
	}
	if err := errors.Join(channel.Confirm(false), channel.Qos(100, 0, false)); err != nil {
		return err
	}
	readings, err := channel.Consume("temperatures", "", false, false, false, false, nil)
	if err != nil {
		return err
	}
	fmt.Println("waiting for readings")
	for reading := range readings {
		if err := handleReading(channel, reading); err != nil {
			return err
		}
	}
	return errors.New("the broker cancelled the consumer or closed the connection")
}

func handleReading(channel *amqp.Channel, reading amqp.Delivery) error {
	device := strings.Split(reading.RoutingKey, ".")[1]
	celsius, err := strconv.ParseFloat(strings.TrimSpace(string(reading.Body)), 64)
	if err != nil {
		fmt.Printf("%s: %q is not a temperature\n", device, reading.Body)
		return reading.Reject(false)
	}
	fan := "off"
	if celsius > 25 {
		fan = "on"
	}
	// A persistent message goes to the device with QoS 1.
	command := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(fan)}
	confirmation, err := channel.PublishWithDeferredConfirm("amq.topic", "devices."+device+".fan", false, false, command)
	if err != nil {
		return err
	}
	if !confirmation.Wait() {
		return fmt.Errorf("the broker did not confirm the command for device %s", device)
	}
	fmt.Printf("%s: fan %s\n", device, fan)
	return reading.Ack(false) // Acknowledge last, so that the broker redelivers the reading after a crash.
}
