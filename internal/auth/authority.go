// Package auth authenticates clients and authorizes what they do.
//
// A connection starts an Attempt with Authority.Login and then keeps one pointer,
// its *User, whose May methods always use the current rights. Stored sessions,
// wills and bindings keep the user's ID. Authority.Edit makes every change, and
// Authority.Watch reports logouts and changed rights.
//
// A user's rights are compiled into an immutable profile behind an atomic pointer,
// so permission checks take no lock. Password hashes and tokens are verified by
// the workers of loginQueue, which are the package's only goroutines.
//
// The lock order is Authority.editMu, Authority.mu, User.mu. The locks of
// loginQueue and throttle are taken with no other held, and that of issuerClock last.
package auth

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"hash/maphash"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/store"
)

// Options configure an Authority. Store, Dir and Monitor are required.
type Options struct {
	Store *store.Store
	// Dir is the store's data directory.
	Dir     string
	Monitor *monitor.Monitor

	// JWT, if not nil, verifies tokens that are given as passwords.
	JWT *JWT
	// FailuresPerMinute limits wrong passwords for one user name from one
	// address. The default is 10.
	FailuresPerMinute int
	// MaxWaiting limits the logins that are queued for a worker. The default is
	// 10,000.
	MaxWaiting int
}

// Authority holds the users. It is safe for concurrent use.
type Authority struct {
	store   *store.Store
	dataDir string
	monitor *monitor.Monitor
	jwt     atomic.Pointer[JWT]
	// issuerClock observes every valid token and, unlike jwt, survives a reload.
	issuerClock issuerClock

	setupUser   *User
	isSetupOver atomic.Bool

	// secret keys the password cache's digests, and seed the hashes of names and
	// addresses. Both are random for each process.
	secret     [32]byte
	seed       maphash.Seed
	throttle   throttle
	loginQueue loginQueue

	editMu   sync.Mutex
	profiles map[profileKey]*profile
	watchers []func(Changes)
	// hasDottedNames is true if some user's name contains a dot. Until then no edit
	// needs updateOverlaps, which visits every user.
	hasDottedNames bool

	// Writers of the following fields hold both editMu and mu. Readers hold either.
	mu         sync.RWMutex
	byName     map[string]*User
	byID       []*User // sorted by ID
	roles      map[string]Role
	tombstones map[store.ID]*tombstone
	// retiredNames has an entry for the name of each deleted user.
	retiredNames map[string]retiredName
}

// Open loads the users and roles. Close the authority before the store.
func Open(o Options) (*Authority, error) {
	a := &Authority{
		store: o.Store, dataDir: o.Dir, monitor: o.Monitor,
		setupUser: newBuiltInUser(SetupID, guestName, TagAdministrator), seed: maphash.MakeSeed(),
		profiles: map[profileKey]*profile{}, byName: map[string]*User{}, roles: newBuiltInRoles(),
		tombstones: map[store.ID]*tombstone{}, retiredNames: map[string]retiredName{},
	}
	a.jwt.Store(o.JWT)
	rand.Read(a.secret[:])
	a.throttle.init(cmp.Or(o.FailuresPerMinute, 10))
	// Half of the cores stay free for established connections.
	a.loginQueue.maxWorkers = max(runtime.GOMAXPROCS(0)/2, 1)
	a.loginQueue.maxWaiting = cmp.Or(o.MaxWaiting, 10_000)
	if err := a.loadRecords(); err != nil {
		return nil, fmt.Errorf("loading users: %w", err)
	}
	return a, nil
}

// Close fails the queued logins with ErrOverloaded, and waits for the workers.
func (a *Authority) Close() { a.loginQueue.close() }

// User returns the existing user of that name, or nil.
func (a *Authority) User(name string) *User {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.byName[name]
}

// UserByID returns the owner of something stored. It is never nil. A deleted
// user reports Deleted and has no rights; with a tombstone it still has its name
// and TopologyRights. OperatorID yields Operator, so a caller must not pass the
// zero that a failed decode returns.
func (a *Authority) UserByID(id store.ID) *User {
	switch id {
	case OperatorID:
		return operator
	case SetupID:
		return a.setupUser
	}
	a.mu.RLock()
	defer a.mu.RUnlock()
	if i, ok := slices.BinarySearchFunc(a.byID, id, func(u *User, id store.ID) int { return cmp.Compare(u.id, id) }); ok {
		return a.byID[i]
	}
	if entry := a.tombstones[id]; entry != nil {
		entry.isReferenced.Store(true)
		return entry.user
	}
	return newUser(id, "")
}

// Change is the effect of an edit on one user.
type Change uint8

// The kinds of Change. The zero value means no change.
const (
	// RightsChanged needs no action from a watcher that checks each operation anyway.
	RightsChanged Change = iota + 1
	// LoggedOut means that the user's connections must close: the user was deleted,
	// its password changed, a certificate was excluded, or setup mode ended.
	LoggedOut
)

// Changes are the effects of one edit. They are delivered together so that a
// watcher iterates over its connections once, however many users a role has.
type Changes map[*User]Change

// Watch registers watcher, which is called on the editor's goroutine after each
// edit has taken effect. It may take locks and look up users. It must not edit,
// and must neither modify nor retain the map.
func (a *Authority) Watch(watcher func(Changes)) {
	a.editMu.Lock()
	defer a.editMu.Unlock()
	a.watchers = append(a.watchers, watcher)
}
