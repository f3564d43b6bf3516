package auth

import "slices"

// This file holds the helpers for importing and exporting users.

// CheckExpression validates one of a Permission's regular expressions.
func CheckExpression(source string) error {
	_, err := compilePattern(source)
	return err
}

// CheckTopicExpression validates one of a TopicPermission's regular expressions.
func CheckTopicExpression(source string) error {
	_, err := compileTopicPattern(source, guestName, DefaultVHost)
	return err
}

// HasPassword reports whether password matches the account's hash. It computes the
// slow hash.
func (c *Account) HasPassword(password string) bool {
	return verifyPassword(c.PasswordHash, []byte(password))
}

// VHostsWithRules lists the virtual hosts in which the user has had an allow rule, and so
// gets no topics from a Permission.
func (u *User) VHostsWithRules() []string { return slices.Clone(u.profile.Load().VHostsWithRules) }

// AddVHostsWithRules adds vhosts to the VHostsWithRules of an existing user.
func (e *Edit) AddVHostsWithRules(name string, vhosts []string) {
	d := e.ensureDraft(name)
	d.vhostsWithRules = removeDuplicates(append(d.vhostsWithRules, vhosts...))
}
