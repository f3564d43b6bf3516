package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
	"github.com/wrenmq/wrenmq/firmware-sim/sim"
)

// WrenMQ's default listeners.
const (
	defaultMQTTURL = "mqtt://127.0.0.1:1883"
	defaultAMQPURL = "amqp://127.0.0.1:5672"
)

// simulation holds the settings of the fleet, backend and demo commands. Each command uses a
// subset.
type simulation struct {
	access           *endpoint.ConnectOptions
	fleet            sim.Fleet
	backend          sim.Backend
	mqttURL, amqpURL string
	duration         time.Duration

	run           func(context.Context, *sim.DeliveryTracker) error
	formatStatus  func(sim.Counts) string
	formatSummary func(sim.Counts) string
}

func newSimulation(access *endpoint.ConnectOptions) *simulation {
	return &simulation{access: access, fleet: sim.DefaultFleet(), backend: sim.DefaultBackend(), mqttURL: defaultMQTTURL, amqpURL: defaultAMQPURL}
}

func newFleetCommand(access *endpoint.ConnectOptions) *cobra.Command {
	s := newSimulation(access)
	s.run = func(ctx context.Context, tracker *sim.DeliveryTracker) error { return s.fleet.Run(ctx, tracker) }
	s.formatSummary = formatFleetSummary
	s.formatStatus = func(c sim.Counts) string {
		return fmt.Sprintf("online %d  acked %d  links dropped %d  commands %d", c.Online, c.Acknowledged, c.LinksDropped, c.CommandsReceived)
	}
	cmd := s.newCommand("fleet", "Simulate battery sensors that report, sleep, lose their link and take commands")
	s.addFleetFlags(cmd)
	return cmd
}

func newBackendCommand(access *endpoint.ConnectOptions) *cobra.Command {
	s := newSimulation(access)
	s.run = func(ctx context.Context, tracker *sim.DeliveryTracker) error { return s.backend.Run(ctx, tracker) }
	s.formatSummary = formatBackendSummary
	s.formatStatus = func(c sim.Counts) string {
		return fmt.Sprintf("received %d  repeats %d  duplicates %d  wills %d  commands %d%s",
			c.Received, c.AllowedDuplicates, c.QoS2Duplicates, c.Wills, c.CommandsSent, formatOutageSuffix(c))
	}
	cmd := s.newCommand("backend", "Consume a fleet's readings over AMQP and send it commands")
	s.addBackendFlags(cmd)
	return cmd
}

func newDemoCommand(access *endpoint.ConnectOptions) *cobra.Command {
	s := newSimulation(access)
	s.duration = 30 * time.Second
	s.run = func(ctx context.Context, tracker *sim.DeliveryTracker) error {
		return sim.Demo(ctx, s.fleet, s.backend, tracker)
	}
	s.formatSummary = func(c sim.Counts) string {
		return formatFleetSummary(c) + formatBackendSummary(c) + fmt.Sprintf("Lost:    %d acknowledged readings\n", c.Missing)
	}
	s.formatStatus = func(c sim.Counts) string {
		return fmt.Sprintf("online %d  acked %d  received %d  waiting %d  duplicates %d%s",
			c.Online, c.Acknowledged, c.Received, c.Missing, c.QoS2Duplicates, formatOutageSuffix(c))
	}
	cmd := s.newCommand("demo", "Run a fleet and a backend, and check that no acknowledged reading is lost")
	cmd.Long = cmd.Short + `.

Kill and restart the broker meanwhile. The exit status is 1 if an acknowledged
reading never arrived, or a QoS 2 one came twice without the redelivered flag.`
	s.addFleetFlags(cmd)
	s.addBackendFlags(cmd)
	return cmd
}

func formatOutageSuffix(c sim.Counts) string {
	if c.BackendOnline {
		return ""
	}
	return "  (no broker)"
}

func formatFleetSummary(c sim.Counts) string {
	return fmt.Sprintf("Fleet:   %d readings acknowledged, %d commands received, %d links dropped, %d sessions lost by the broker\n",
		c.Acknowledged, c.CommandsReceived, c.LinksDropped, c.SessionsLost)
}

func formatBackendSummary(c sim.Counts) string {
	return fmt.Sprintf("Backend: %d readings received, %d allowed repeats, %d QoS 2 duplicates, %d wills, %d commands sent\n",
		c.Received, c.AllowedDuplicates, c.QoS2Duplicates, c.Wills, c.CommandsSent)
}

func (s *simulation) newCommand(name, short string) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: s.execute}
	cmd.Flags().DurationVar(&s.duration, "duration", s.duration, "how long to run; 0 is until interrupted")
	return cmd
}

func (s *simulation) addFleetFlags(cmd *cobra.Command) {
	flags, f := cmd.Flags(), &s.fleet
	flags.StringVar(&s.mqttURL, "mqtt", s.mqttURL, "the devices' `URL`: mqtt, mqtts, ws or wss")
	flags.IntVarP(&f.DeviceCount, "devices", "n", f.DeviceCount, "number of devices")
	flags.IntVar(&f.FirstDevice, "first", f.FirstDevice, "the first device's number, to run fleets side by side")
	flags.DurationVar(&f.Interval, "interval", f.Interval, "average time between readings while awake")
	flags.DurationVar(&f.Sleep, "sleep", f.Sleep, "average time asleep, disconnected")
	flags.DurationVar(&f.Drain, "drain", f.Drain, "how long to wait at the end for readings in flight")
	flags.Float64Var(&f.QoS2Fraction, "qos2", f.QoS2Fraction, "fraction of readings sent with QoS 2 rather than 1")
	flags.Float64Var(&f.MQTT311, "mqtt311", f.MQTT311, "fraction of devices that use MQTT 3.1.1 rather than 5")
	flags.Float64Var(&f.LinkLoss, "link-loss", f.LinkLoss, "fraction of readings during which the link drops")
}

func (s *simulation) addBackendFlags(cmd *cobra.Command) {
	flags, b := cmd.Flags(), &s.backend
	flags.StringVar(&s.amqpURL, "amqp", s.amqpURL, "the backend's `URL`: amqp or amqps")
	flags.StringVar(&b.Queue, "queue", b.Queue, "name of the backend's durable queue")
	flags.DurationVar(&b.CommandInterval, "command-every", b.CommandInterval, "time between commands; 0 sends none")
}

func (s *simulation) execute(cmd *cobra.Command, _ []string) (err error) {
	if s.fleet.Broker, err = endpoint.Parse(s.mqttURL, *s.access); err != nil {
		return err
	}
	if s.backend.Broker, err = endpoint.Parse(s.amqpURL, *s.access); err != nil {
		return err
	}
	ctx := cmd.Context()
	if s.duration != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.duration)
		defer cancel()
	}
	var tracker sim.DeliveryTracker
	result := make(chan error)
	go func() { result <- s.run(ctx, &tracker) }()

	line := statusLine{out: cmd.OutOrStdout()}
	startTime := time.Now()
	ticks := time.Tick(200 * time.Millisecond)
	for {
		select {
		case <-ticks:
			text := fmt.Sprintf("%3.0fs  %s", time.Since(startTime).Seconds(), s.formatStatus(tracker.Counts()))
			if ctx.Err() != nil {
				text += "  draining"
			}
			line.show(text)
		case err := <-result:
			line.clear()
			counts := tracker.Counts()
			if err == nil || counts.Acknowledged > 0 {
				fmt.Fprint(line.out, s.formatSummary(counts))
			}
			if err == nil && counts.LastError != nil {
				fmt.Fprintf(line.out, "The last connection failure was %q\n", counts.LastError)
			}
			return err
		}
	}
}
