package amqp

import (
	"crypto/sha256"
	"encoding/base64"
	"testing"
	"time"

	"github.com/wrenmq/wrenmq/broker"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/codec/amqpcodec"
	"github.com/wrenmq/wrenmq/internal/fieldtable"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
)

// addUser adds a user whose password equals name, with a hash that is fast to verify.
func (b *fixture) addUser(name string, rights auth.Rights) {
	sum := sha256.Sum256([]byte("salt" + name))
	hash := must.Get(auth.HashFromRabbitMQ("rabbit_password_hashing_sha256", base64.StdEncoding.EncodeToString(append([]byte("salt"), sum[:]...))))
	must.Do(b.Users.AddUser(auth.Account{Name: name, PasswordHash: hash, Rights: rights}))
}

func (b *fixture) setRights(name string, rights auth.Rights) {
	must.Do(b.Users.UpdateUser(name, func(a *auth.Account) error {
		a.Rights = rights
		return nil
	}))
}

func newRights(pattern string, denied ...string) auth.Rights {
	rights := auth.Rights{Permissions: []auth.Permission{{VHost: "/", Configure: pattern, Write: pattern, Read: pattern}}}
	for _, filter := range denied {
		rights.Rules = append(rights.Rules, auth.Rule{Deny: true, Access: auth.ReadWrite, Filter: filter})
	}
	return rights
}

func TestResourcePermissions(t *testing.T) {
	b := startLoopbackBroker(t, Limits{})
	guest := b.newClient()
	b.addUser("root", newRights(".*"))
	guest.expectClosed(amqpcodec.ConnectionForced)
	b.addUser("ann", newRights("^ann"))
	root, ann := b.newClientAs("root"), b.newClientAs("ann")
	root.declareQueue("other", nil)
	root.declareExchange("other", "fanout", nil)
	ann.declareExchange("ann", "fanout", nil)
	ann.declareBoundQueue("ann", "ann", "", nil)
	attempts := []func(*testClient){
		func(c *testClient) { _, _ = c.QueueDeclare("new", true, false, false, false, nil) },
		func(c *testClient) { _, _ = c.QueueDeclarePassive("other", true, false, false, false, nil) },
		func(c *testClient) {
			_, _ = c.QueueDeclare("ann2", true, false, false, false, table{"x-dead-letter-exchange": "other"})
		},
		func(c *testClient) { _ = c.ExchangeDeclare("new", "fanout", true, false, false, false, nil) },
		func(c *testClient) {
			_ = c.ExchangeDeclare("ann2", "fanout", true, false, false, false, table{"alternate-exchange": "other"})
		},
		func(c *testClient) { _, _ = c.QueueDelete("other", false, false, false) },
		func(c *testClient) { _ = c.ExchangeDelete("other", false, false) },
		func(c *testClient) { _ = c.QueueBind("ann", "", "other", false, nil) },
		func(c *testClient) { _ = c.QueueUnbind("other", "", "ann", nil) },
		func(c *testClient) { _ = c.ExchangeBind("other", "", "ann", false, nil) },
		func(c *testClient) { _, _ = c.Consume("other", "", false, false, false, false, nil) },
		func(c *testClient) { _, _, _ = c.Get("other", false) },
		func(c *testClient) { _, _ = c.QueuePurge("other", false) },
		func(c *testClient) { c.publishToQueue("ann", "by the default exchange") },
	}
	for _, attempt := range attempts {
		c := ann.openChannel()
		attempt(c)
		c.expectClosed(amqpcodec.AccessRefused)
	}
	must.Equal(t, b.CountRefusals(monitor.RefusedPermission), uint64(len(attempts)))

	ann.startConsumer("ann", "", nil)
	idle := ann.openChannel()
	b.setRights("ann", newRights("^nothing"))
	root.publishToQueue("ann", "secret")
	ann.expectClosed(amqpcodec.AccessRefused)
	must.Equal(t, root.getMessage("ann").Redelivered, false)
	b.setRights("ann", auth.Rights{})
	idle.expectClosed(amqpcodec.NotAllowed)
	must.Do(b.Users.DeleteUser("root"))
	root.expectClosed(amqpcodec.ConnectionForced)
}

func TestTopicRulesApplyToEveryRoutingPath(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
		b.addUser("root", newRights(".*"))
		b.addUser("ann", newRights(".*", "secret/#"))
		root, ann := b.newClientAs("root"), b.newClientAs("ann")
		root.declareBoundQueue("all", "amq.topic", "#", nil)
		ann.declareBoundQueue("ann", "amq.topic", "#", nil)
		ann.declareExchange("bound", "fanout", nil)
		ann.declareExchange("alternate", "fanout", table{"alternate-exchange": "amq.topic"})
		ann.declareExchange("delayed", "x-delayed-message", table{"x-delayed-type": "fanout"})
		must.Do(ann.ExchangeBind("amq.topic", "", "bound", false, nil))
		must.Do(ann.ExchangeBind("amq.topic", "", "delayed", false, nil))
		ann.declareQueue("dying", table{"x-message-ttl": 0, "x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": "secret.a"})

		for _, attempt := range []func(*testClient){
			func(c *testClient) { c.publishMessage("amq.topic", "secret.a", publishing{}) },
			func(c *testClient) { c.publishMessage("amq.topic", "secret/a", publishing{}) },
			func(c *testClient) {
				c.publishMessage("amq.topic", "open", publishing{Headers: table{"CC": []any{"secret.a"}}})
			},
			func(c *testClient) {
				c.publishMessage("amq.topic", "open", publishing{Headers: table{"BCC": []any{"secret.a"}}})
			},
			func(c *testClient) { c.publishMessage("bound", "secret.a", publishing{}) },
			func(c *testClient) { c.publishMessage("alternate", "secret.a", publishing{}) },
			func(c *testClient) { _ = c.QueueBind("ann", "secret.#", "amq.topic", false, nil) },
		} {
			c := ann.openChannel()
			attempt(c)
			c.expectClosed(amqpcodec.AccessRefused)
		}
		ann.publishWithConfirm("delayed", "secret.a", publishing{Headers: table{"x-delay": 1000}})
		b.restart()

		root = b.newClientAs("root")
		root.publishToQueue("dying", "dead letter")
		advanceTime(2 * time.Second)
		must.Equal(t, b.CountDrops(monitor.DropForbidden), 2)
		root.publishMessage("amq.topic", "secret.a", newPersistentMessage("secret"))
		root.publishMessage("amq.topic", "open", newPersistentMessage("open"))
		root.expectQueueContents("all", "secret", "open")
		root.expectQueueContents("ann", "open")
		b.setRights("ann", newRights(".*", "open"))
		root.publishMessage("amq.topic", "open", newPersistentMessage("revoked"))
		root.expectQueueContents("ann")
	})
}

func TestDeadLetteringEnforcesPublisherTopicRules(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
		b.addUser("root", newRights(".*"))
		b.addUser("ann", newRights(".*", "secret/#"))
		root, ann := b.newClientAs("root"), b.newClientAs("ann")
		root.declareBoundQueue("all", "amq.topic", "#", nil)
		root.declareQueue("last", table{"x-message-ttl": 0, "x-dead-letter-exchange": "amq.topic"})
		root.declareExchange("onward", "fanout", nil)
		must.Do(root.QueueBind("last", "", "onward", false, nil))
		root.declareQueue("first", table{"x-queue-type": "quorum", "x-message-ttl": 1000, "x-dead-letter-exchange": "onward"})
		root.declareQueue("rekeyed", table{"x-message-ttl": 2000, "x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": "secret.dead"})
		forbiddenCC := table{"CC": []any{"secret.a"}}

		ann.publishMessage("onward", "secret.a", newPersistentMessage("by its key"))
		ann.publishMessage("", "first", publishing{Body: []byte("by CC"), Headers: forbiddenCC})
		ann.publishToQueue("first", "allowed")
		ann.publishWithConfirm("", "rekeyed", publishing{Body: []byte("under root's key"), Headers: forbiddenCC, DeliveryMode: 2})
		must.Do(ann.getMessage("first").Reject(true))
		must.Equal(t, ann.getMessage("first").Headers["x-delivery-count"], any(int64(1)))
		b.restart()
		advanceTime(3 * time.Second)
		b.newClientAs("root").expectQueueContents("all", "allowed", "under root's key")
	})
}

func TestDeadLetteringEnforcesPolicyAuthorTopicRules(t *testing.T) {
	runWithFakeTime(t, Limits{}, func(t *testing.T, b *fixture) {
		b.addUser("root", newRights(".*"))
		b.addUser("ann", newRights(".*", "secret/#"))
		must.Do(b.Users.AddUser(auth.Account{Name: "gone", Tags: []string{auth.TagAdministrator}}))
		root := b.newClientAs("root")
		root.declareBoundQueue("all", "amq.topic", "#", nil)
		rekey := func(author, name, key string, arguments table) {
			root.declareQueue(name, arguments)
			definition := map[string]any{"message-ttl": 0, "dead-letter-exchange": "amq.topic", "dead-letter-routing-key": key}
			must.Get(b.vhost().Client(b.Users.User(author)).SetPolicy(broker.Policy{
				Name: name, Pattern: "^" + name + "$", Definition: must.Get(fieldtable.TableFromMap(definition)),
			}))
		}
		rekey("ann", "forbidden", "secret.a", nil)
		rekey("ann", "borrowed", "secret.a", table{"x-dead-letter-exchange": "amq.topic"})
		rekey("ann", "permitted", "open", nil)
		rekey("ann", "overridden", "open", table{"x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": "secret.a"})
		rekey("gone", "inherited", "secret.a", nil)
		must.Do(b.Users.DeleteUser("gone"))
		b.restart()
		root = b.newClientAs("root")
		for _, name := range []string{"forbidden", "borrowed", "permitted", "overridden", "inherited"} {
			root.publishToQueue(name, name)
			advanceTime(time.Second)
		}
		root.expectQueueContents("all", "permitted", "overridden", "inherited")
		must.Equal(t, b.CountDrops(monitor.DropForbidden), 2)
	})
}
