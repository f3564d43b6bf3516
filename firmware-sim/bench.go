package main

import (
	"encoding/json"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/wrenmq/wrenmq/firmware-sim/bench"
	"github.com/wrenmq/wrenmq/firmware-sim/endpoint"
)

const defaultBroker = "wrenmq," + defaultMQTTURL + ",mqtts://127.0.0.1:8883,ws://127.0.0.1:15675/mqtt," + defaultAMQPURL

type benchCommand struct {
	access   *endpoint.ConnectOptions
	plan     bench.Plan
	brokers  []string
	jsonFile string
}

func newBenchCommand(access *endpoint.ConnectOptions) *cobra.Command {
	b := &benchCommand{access: access}
	groups := bench.Groups()
	formatGroup := func(group string) string { return strings.Join(groups[group], "\n  ") }
	cmd := &cobra.Command{
		Use:   "bench WORKLOAD|GROUP...",
		Short: "Measure brokers side by side",
		Long: "Measure brokers side by side. The group all has the standard workloads:\n\n  " + formatGroup("all") +
			"\n\nThe group wide is wide-mqtt:\n\n  " + formatGroup("wide-mqtt") + "\n\nand wide-amqp:\n\n  " + formatGroup("wide-amqp"),
		Example: `  firmware-sim bench fanin-q0 --broker wrenmq,mqtt://127.0.0.1:1883,pid=1234
  firmware-sim bench backlog --broker 'wrenmq,mqtt://127.0.0.1,amqp://127.0.0.1,start=wrenmq serve --data-dir {dir}'`,
		ValidArgs: slices.Concat(slices.Sorted(maps.Keys(groups)), groups["all"], groups["wide"]),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("missing workload: expected the group all or wide, or any of " + strings.Join(groups["all"], ", ") + "; --help lists all workloads")
			}
			var names []string
			for _, arg := range args {
				if members, ok := groups[arg]; ok {
					names = append(names, members...)
				} else {
					names = append(names, arg)
				}
			}
			return b.execute(cmd, names)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&b.brokers, "broker", []string{defaultBroker}, "a broker as `NAME,URL,...`[,pid=N|,start=COMMAND]; may be repeated")
	flags.IntVar(&b.plan.Runs, "runs", 3, "runs of each workload against each broker")
	flags.StringVar(&b.jsonFile, "json", "", "also write the results to this `file` as JSON")
	flags.StringVar(&b.plan.DataDir, "data-dir", "", "parent `directory` for the data directories of started brokers (default: the temporary directory)")
	flags.DurationVar(&b.plan.StallTimeout, "patience", bench.DefaultStallTimeout, "stall timeout: time without progress after which outstanding messages count as lost")
	flags.AddFlagSet(newWorkloadFlags(new(bench.Workload)))
	return cmd
}

// newWorkloadFlags returns a flag set that is bound to the fields of w.
func newWorkloadFlags(w *bench.Workload) *pflag.FlagSet {
	flags := pflag.NewFlagSet("workload", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.IntVar(&w.Publishers, "publishers", w.Publishers, "number of publishers")
	flags.IntVar(&w.Subscribers, "subscribers", w.Subscribers, "number of subscribers, or of idle clients")
	flags.IntVar(&w.Window, "window", w.Window, "messages that a publisher sends in one write")
	flags.IntVar(&w.Depth, "depth", w.Depth, "maximum number of windows in flight per publisher")
	flags.IntVar(&w.Payload, "payload", w.Payload, "payload size in bytes")
	flags.IntVar(&w.QoS, "qos", w.QoS, "QoS; for AMQP publishers, above 0 is persistent with confirms")
	flags.IntVar(&w.Prefetch, "prefetch", w.Prefetch, "prefetch of AMQP consumers")
	flags.IntVar(&w.Rate, "rate", w.Rate, "total messages per second; 0 is unlimited")
	flags.IntVar(&w.Count, "count", w.Count, "send this many messages, rather than for a duration")
	flags.DurationVar(&w.Duration, "duration", w.Duration, "how long to measure, or to hold idle clients")
	flags.BoolVar(&w.Persistent, "persistent", w.Persistent, "give MQTT subscribers persistent sessions")
	flags.StringVar(&w.MQTTVersion, "mqtt-version", w.MQTTVersion, "3.1, 3.1.1 or 5")
	flags.StringVar((*string)(&w.Transport), "transport", string(w.Transport), "tcp, tls, ws or wss")
	flags.StringVar((*string)(&w.From), "from", string(w.From), "the publishers' protocol: mqtt or amqp")
	flags.StringVar((*string)(&w.To), "to", string(w.To), "the subscribers' protocol: mqtt or amqp")
	flags.StringVar((*string)(&w.Routing), "routing", string(w.Routing), "how messages are distributed to subscribers: broadcast, pairs or shared")
	flags.BoolVar(&w.Properties, "properties", w.Properties, "add MQTT 5 properties to each message")
	flags.BoolVar(&w.Retain, "retain", w.Retain, "publish retained messages")
	flags.IntVar(&w.Topics, "topics", w.Topics, "number of topics that each publisher cycles through")
	flags.BoolVar(&w.Reconnect, "reconnect", w.Reconnect, "connect for each window, and disconnect after it")
	flags.IntVar(&w.Wildcards, "wildcards", w.Wildcards, "additional subscriptions or bindings, which match no message")
	flags.IntVar(&w.Churn, "churn", w.Churn, "additional subscriptions or bindings created and removed per second")
	return flags
}

// customizeWorkload returns the named workload, with the fields overridden whose flags are set in
// parsedFlags.
func customizeWorkload(name string, parsedFlags *pflag.FlagSet) (bench.Workload, error) {
	w, err := bench.FindWorkload(name)
	newWorkloadFlags(&w).VisitAll(func(f *pflag.Flag) {
		if parsedFlags.Changed(f.Name) {
			err = errors.Join(err, f.Value.Set(parsedFlags.Lookup(f.Name).Value.String()))
		}
	})
	return w, err
}

func (b *benchCommand) execute(cmd *cobra.Command, workloads []string) error {
	for _, name := range workloads {
		w, err := customizeWorkload(name, cmd.Flags())
		if err != nil {
			return err
		}
		b.plan.Workloads = append(b.plan.Workloads, w)
	}
	for _, spec := range b.brokers {
		broker, err := bench.ParseBroker(spec, *b.access)
		if err != nil {
			return err
		}
		b.plan.Brokers = append(b.plan.Brokers, broker)
	}
	line := statusLine{out: cmd.ErrOrStderr()}
	b.plan.Progress = line.show
	results, err := b.plan.Run(cmd.Context())
	line.clear()
	return errors.Join(err, bench.WriteTable(cmd.OutOrStdout(), results), b.writeJSON(results))
}

func (b *benchCommand) writeJSON(results []bench.Result) error {
	if b.jsonFile == "" || len(results) == 0 {
		return nil
	}
	text, err := json.MarshalIndent(results, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(b.jsonFile, append(text, '\n'), 0o644)
}
