package management

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/broker/queue"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// Import applies the start-up definitions file and deletes nothing. It skips
// unsupported entries, and the users and rights that are unchanged since the previous
// start. All changes are durable when it returns. Call it once, before any client
// connects.
func (a *API) Import(text []byte) (api.Report, error) {
	return a.runImport(nil, text, (*importer).addChangedUsers)
}

func (c *requestContext) importDefinitions() error {
	text, err := c.readBody(maxImportBytes)
	if err != nil {
		return err
	}
	report, err := c.runImport(c.vhost, text, (*importer).addUsers)
	if err != nil || report.LeftOut == nil {
		return c.respondNoContent(0, err)
	}
	return c.sendJSON(report)
}

// importer is the state of one import.
type importer struct {
	*API
	file definitionsFile
	api.Report
	// targetVHost, if not nil, overrides the virtual host of every entry.
	targetVHost *broker.VHost
	// skippedUsers are already in the report, so their permissions are not reported again.
	skippedUsers map[string]bool
	// existingBindings caches the bindings that each exchange had before the import.
	existingBindings map[*broker.Exchange]map[bindingIdentity]bool
}

type bindingIdentity struct {
	destination, key string
	toExchange       bool
}

func (a *API) runImport(targetVHost *broker.VHost, text []byte, addUsers func(*importer) error) (api.Report, error) {
	im := &importer{API: a, targetVHost: targetVHost, skippedUsers: map[string]bool{}, existingBindings: map[*broker.Exchange]map[bindingIdentity]bool{}}
	if err := im.parseFile(text); err != nil {
		return api.Report{}, err
	}
	if targetVHost == nil {
		im.addVHosts()
		if err := addUsers(im); err != nil {
			return api.Report{}, err
		}
	} else if len(im.file.VHosts)+len(im.file.Users)+len(im.file.Roles)+len(im.file.Permissions)+len(im.file.TopicPermissions) > 0 {
		im.recordSkipped("virtual hosts, users, roles and permissions", errors.New("the import is into one virtual host"))
	}
	for _, p := range im.file.Policies {
		im.importEntry("policy", p.Name, p.VHost, func(v *broker.VHost) error { return im.addPolicy(v, p) })
	}
	for _, d := range im.file.Exchanges {
		im.importEntry("exchange", d.Name, d.VHost, func(v *broker.VHost) error {
			_, err := v.Client(auth.Operator()).DeclareExchange(d.toSpec(true))
			return err
		})
	}
	im.skipSessionQueues()
	for _, d := range im.file.Queues {
		im.importEntry("queue", d.Name, d.VHost, func(v *broker.VHost) error { return addQueue(v, d) })
	}
	for _, d := range im.file.Bindings {
		im.importEntry(fmt.Sprintf("binding from %q to", d.Source), d.Destination, d.VHost, func(v *broker.VHost) error { return im.addBinding(v, d) })
	}
	for _, p := range append(im.file.Parameters, im.file.GlobalParameters...) {
		if p.Name != "internal_cluster_id" && string(p.Value) != "[]" { // present in every RabbitMQ export
			im.recordSkipped(fmt.Sprintf("%s parameter %q", cmp.Or(p.Component, "global"), p.Name), errors.New("WrenMQ has no runtime parameters"))
		}
	}
	return im.Report, a.waitForSync(a.Store.LastDurablePosition())
}

func (im *importer) recordSkipped(subject string, cause error) {
	im.LeftOut = append(im.LeftOut, api.Omission{What: subject, Reason: toAPIError(cause).Error()})
}

// importEntry resolves an entry's virtual host, calls add, and records any error in the report.
func (im *importer) importEntry(kind, name, vhostName string, add func(*broker.VHost) error) {
	v := im.targetVHost
	vhostName = cmp.Or(vhostName, im.file.OriginalVHost, broker.DefaultVHost)
	if v == nil {
		v = im.Broker.FindVHost(vhostName)
	} else {
		vhostName = v.Name()
	}
	var err error = newNoSuchObjectError("virtual host", vhostName)
	if v != nil {
		err = add(v)
	}
	if err != nil {
		im.recordSkipped(fmt.Sprintf("%s %q in %q", kind, name, vhostName), err)
	}
}

func (im *importer) addVHosts() {
	for _, d := range im.file.VHosts {
		v, _, err := im.Broker.AddVHost(d.Name)
		if err != nil {
			im.recordSkipped(fmt.Sprintf("virtual host %q", d.Name), err)
			continue
		}
		settings := cmp.Or(d.Metadata, &d.vhostSettings)
		if err := cmp.Or(settings.validate(), d.validate()); err != nil {
			im.recordSkipped(fmt.Sprintf("a setting of virtual host %q", d.Name), err)
		}
		im.vhostMetadata.set(im.Store, v, settings.vhostMetadata)
	}
}

// addPolicy imports the supported keys of p and reports the others, such as ha-mode.
func (im *importer) addPolicy(v *broker.VHost, p api.Policy) error {
	spec, err := newPolicySpec(&p)
	if err != nil {
		return err
	}
	var supportedKeys fieldtable.Table
	for key, value := range spec.Definition.All() {
		if err := queue.ValidatePolicyKey(string(key), value); err != nil && string(key) != "alternate-exchange" {
			im.recordSkipped(fmt.Sprintf("key %q of policy %q in %q", key, p.Name, v.Name()), err)
		} else {
			supportedKeys = fieldtable.AppendField(supportedKeys, key, value)
		}
	}
	spec.Definition = supportedKeys
	if supportedKeys == nil {
		return errors.New("it has no supported key, so a policy of lower priority may apply instead")
	}
	_, err = v.Client(auth.Operator()).SetPolicy(spec)
	return err
}

// skipSessionQueues removes the queues of RabbitMQ's MQTT sessions, and their
// bindings, from the file. They share one report entry, since there can be thousands.
func (im *importer) skipSessionQueues() {
	isSession := func(name string) bool {
		return strings.HasPrefix(name, "mqtt-subscription-") && (strings.HasSuffix(name, "qos0") || strings.HasSuffix(name, "qos1"))
	}
	f, queueCount := &im.file, len(im.file.Queues)
	f.Queues = slices.DeleteFunc(f.Queues, func(d api.QueueDefinition) bool { return isSession(d.Name) })
	if skippedCount := queueCount - len(f.Queues); skippedCount > 0 {
		f.Bindings = slices.DeleteFunc(f.Bindings, func(d bindingDefinition) bool { return d.DestinationType != "exchange" && isSession(d.Destination) })
		im.recordSkipped(fmt.Sprintf("the queues of MQTT sessions (%d), with their bindings", skippedCount), errors.New("WrenMQ's sessions do not consume from queues, so these would grow without limit"))
	}
}

// addQueue, like addBinding, does not redeclare what exists. That would transfer it to
// the operator and exempt it from its user's topic rules.
func addQueue(v *broker.VHost, d api.QueueDefinition) error {
	spec, err := newQueueSpec(&d, true)
	if err != nil {
		return err
	}
	if q := v.Queue(d.Name); q != nil {
		spec.VirtualHost = v.Name()
		return q.CheckEquivalent(&spec)
	}
	_, _, err = v.Client(auth.Operator()).DeclareQueue(spec)
	return err
}

func (im *importer) addBinding(v *broker.VHost, d bindingDefinition) error {
	switch {
	case d.RoutingKey == nil:
		return errors.New("it has no routing_key")
	case !slices.Contains([]string{"", "queue", "exchange"}, d.DestinationType):
		return fmt.Errorf("destination_type must be queue or exchange, not %.40q", d.DestinationType)
	}
	b := broker.Binding{
		Source: d.Source, Destination: d.Destination, ToExchange: d.DestinationType == "exchange",
		Key: *d.RoutingKey, Arguments: fieldtable.Table(d.Arguments),
	}
	getIdentity := func(b broker.Binding) bindingIdentity {
		return bindingIdentity{b.Destination, formatPropertiesKey(b), b.ToExchange}
	}
	x := v.Exchange(b.Source)
	if x != nil && im.existingBindings[x] == nil {
		im.existingBindings[x] = map[bindingIdentity]bool{}
		for _, existing := range listSourceBindings(v, x) {
			im.existingBindings[x][getIdentity(existing)] = true
		}
	}
	if im.existingBindings[x][getIdentity(b)] {
		return nil
	}
	_, err := v.Client(auth.Operator()).Bind(b)
	return err
}
