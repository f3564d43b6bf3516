package management

import "github.com/wrenmq/wrenmq/server/management/api"

func (c *requestContext) listRefusals() error {
	recent, _ := c.Monitor.Refusals()
	var refusals []api.Refusal
	for _, r := range recent {
		refusals = append(refusals, api.Refusal{
			Time: r.Time.UTC(), Kind: string(r.Kind), Protocol: r.Protocol, Address: r.Address,
			ClientID: r.ClientID, User: r.User, Reason: r.Reason,
		})
	}
	return sendList(c, refusals, func(r api.Refusal) string { return r.ClientID + " " + r.User + " " + r.Address.String() })
}
