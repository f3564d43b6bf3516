package management

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/wrenmq/wrenmq/bridge"
	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/message"
	"github.com/wrenmq/wrenmq/internal/store"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// forEachRetained calls visit for each retained message that matches filter, until
// visit returns false. If after is not nil, it starts after that topic.
func (c *requestContext) forEachRetained(b *bridge.Bridge, filter string, after []byte, visit func(*message.Message) bool) error {
	cursor := b.Retained.Browse(filter, after)
	for hasMore := true; hasMore; {
		batch, err := cursor.Next()
		if err = cmp.Or(err, c.r.Context().Err()); err != nil {
			return newUnavailableError("cannot read the retained messages: " + err.Error())
		}
		hasMore = len(batch) > 0
		for _, m := range batch {
			hasMore = hasMore && visit(&m.Message)
			m.Release()
		}
	}
	return nil
}

// maxPageBytes ends a page of retained messages before it has page_size items.
const maxPageBytes = 4 << 20

func (c *requestContext) listRetained() error {
	filter := cmp.Or(c.query.Get("filter"), "#")
	b, bridgeErr := c.findBridge()
	size, sizeErr := c.parseIntParam("page_size", defaultPageSize, 1, maxPageSize)
	truncate, truncateErr := c.parseIntParam("truncate", math.MaxInt32, 0, math.MaxInt32)
	if err := cmp.Or(bridgeErr, sizeErr, truncateErr, c.checkReadableFilter(filter)); err != nil {
		return err
	}
	var after []byte
	if topic := c.query.Get("after"); topic != "" {
		after = []byte(topic)
	}
	page, pageBytes := api.RetainedPage{Items: []*api.Message{}}, 0
	err := c.forEachRetained(b, filter, after, func(m *message.Message) bool {
		switch {
		case !c.mayAccessTopic(auth.Read, m.Topic):
		case len(page.Items) == size || pageBytes > maxPageBytes:
			page.Next = page.Items[len(page.Items)-1].Topic
		default:
			page.Items = append(page.Items, c.describeMessage(m, len(m.Payload), truncate))
			pageBytes += len(m.Topic) + len(m.Properties) + min(len(m.Payload), truncate)
		}
		return page.Next == ""
	})
	if err != nil {
		return err
	}
	return c.sendJSON(page)
}

// deleteRetained deletes the matching messages on topics that the caller may write.
func (c *requestContext) deleteRetained() error {
	filter := c.query.Get("filter")
	if filter == "" {
		return errors.New("the ?filter= parameter is required: a topic or a topic filter")
	}
	b, err := c.findBridge()
	if err := cmp.Or(err, c.checkFilter(filter)); err != nil {
		return err
	}
	var response api.Deleted
	var lastPosition store.Position
	wasDenied := false
	err = c.forEachRetained(b, filter, nil, func(m *message.Message) bool {
		if !c.mayAccessTopic(auth.Write, m.Topic) {
			wasDenied = wasDenied || c.mayAccessTopic(auth.Read, m.Topic)
		} else if position, existed := b.Retained.Delete(m.Topic); existed {
			response.Deleted++
			lastPosition = position
		}
		return true
	})
	switch err = cmp.Or(err, c.waitForSync(lastPosition)); {
	case err != nil:
		return err
	case response.Deleted > 0:
		return c.sendJSON(response)
	case wasDenied:
		return newNotAuthorisedError(fmt.Sprintf("user %q may not write to %q", c.user.Name(), filter))
	}
	return newNotFoundError(fmt.Sprintf("no retained message matches %q", filter))
}
