package management

import (
	"fmt"
	"math"
	"strconv"

	"github.com/wrenmq/wrenmq/bridge/uplink"
	"github.com/wrenmq/wrenmq/server/management/api"
)

// withUplink passes handle the uplink that the path names, or responds with 404.
func withUplink(handle func(*requestContext, *uplink.Uplink) error) func(*requestContext) error {
	return func(c *requestContext) error {
		if u := c.Uplinks.Get(c.params["uplink"]); u != nil {
			return handle(c, u)
		}
		return newNoSuchObjectError("uplink", c.params["uplink"])
	}
}

func (c *requestContext) getUplink(u *uplink.Uplink) error { return c.sendJSON(u.Status()) }

func parseParkedID(text string) (uint64, error) {
	id, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return 0, fmt.Errorf("%q is not the id of a parked message", text)
	}
	return id, nil
}

func (c *requestContext) listParked(u *uplink.Uplink) error {
	limit, err := c.parseIntParam("limit", 100, 1, 1000)
	var afterID uint64
	if err == nil && c.query.Has("after") {
		afterID, err = parseParkedID(c.query.Get("after"))
	}
	if err != nil {
		return err
	}
	list, err := u.ListParked(uplink.IDRange{First: afterID + 1, Last: math.MaxUint64}, limit)
	if err != nil {
		return newUnavailableError(err.Error())
	}
	return c.sendJSON(list)
}

func (c *requestContext) retryParked(u *uplink.Uplink) error { return c.editParked(u.Retry) }

func (c *requestContext) discardParked(u *uplink.Uplink) error { return c.editParked(u.Discard) }

// editParked applies edit to the message that the path names, or to all if it names none.
func (c *requestContext) editParked(edit func(uplink.IDRange) (int, error)) error {
	text, hasID := c.params["id"]
	if !hasID {
		return c.sendAffectedCount(edit(uplink.AllIDs))
	}
	id, err := parseParkedID(text)
	if err != nil {
		return err
	}
	editedCount, err := edit(uplink.IDRange{First: id, Last: id})
	if editedCount == 0 && err == nil {
		return newNoSuchObjectError("parked message", text)
	}
	return c.sendAffectedCount(editedCount, err)
}

func (c *requestContext) moveUplink(u *uplink.Uplink) error {
	target := c.Uplinks.Get(c.params["to"])
	if target == nil {
		return newNoSuchObjectError("uplink", c.params["to"])
	}
	return c.sendAffectedCount(u.Move(c.r.Context(), target))
}

func (c *requestContext) purgeUplink(u *uplink.Uplink) error { return c.sendAffectedCount(u.Purge()) }

func (c *requestContext) sendAffectedCount(messageCount int, err error) error {
	if err != nil {
		return err
	}
	return c.sendJSON(api.AffectedMessages{Messages: messageCount})
}
