package api

import "github.com/wrenmq/wrenmq/internal/auth"

// User is RabbitMQ's user, with its roles and rules.
type User struct {
	Name             string      `json:"name"`
	PasswordHash     string      `json:"password_hash"`
	HashingAlgorithm string      `json:"hashing_algorithm"`
	Tags             Names       `json:"tags"`
	Roles            Names       `json:"roles"`
	Rules            []auth.Rule `json:"rules"`
	// Ruled is auth.User.Ruled, without which an imported user could have more
	// topics than the exported one.
	Ruled []string `json:"ruled,omitempty"`
	// These two are the fields of auth.CertificateLogin.
	CertificateLogin        bool     `json:"certificate_login"`
	CertificateFingerprints []string `json:"certificate_fingerprints"`
}

// UserChange updates the user fields for which it is not nil.
type UserChange struct {
	Password         *string      `json:"password,omitempty"`
	PasswordHash     *string      `json:"password_hash,omitempty"`
	HashingAlgorithm string       `json:"hashing_algorithm,omitempty"`
	Tags             *Names       `json:"tags,omitempty"`
	Roles            *Names       `json:"roles,omitempty"`
	Rules            *[]auth.Rule `json:"rules,omitempty"`
	// CertificateLogin becomes true if it is nil and there are fingerprints.
	CertificateLogin        *bool     `json:"certificate_login,omitempty"`
	CertificateFingerprints *[]string `json:"certificate_fingerprints,omitempty"`
}
