package mosquitto

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/rs/zerolog"
	"golang.org/x/text/encoding/unicode"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/monitor"
	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/store"
)

// mosquitto_passwd made both hashes of password.
const (
	password  = "sécret pw"
	passwords = `# fleet
old:$6$ftzWtvcqDXSGA7zt$kWzcSMMTTimw4h0c9mS4evZlb4fR0O//GR9Vec1TXn/1rNfdXNHHXSBqR9u6/AXDnxaiZMqnNeRsvSvL4U0mfA==
pump.7:$7$101$B9dsFShpVBF328wE$dh+b+sRBFbwG3LWA2h9DRnw+AhCIO3UmWRrUR3C9i7qUTFGeHErePL/wcMK/0MXMO3OObTc+n7aX6xG/C0zYlQ==
`
	acl = `topic read public/#

user old
topic site/#
topic deny site/admin/#
topic write with space/%u
user by certificate
topic read $SYS/#
pattern readwrite own/%u/#
pattern write 100%/%c
`
)

func openAuthority(t *testing.T) *auth.Authority {
	dir := t.TempDir()
	s, err := store.Open(store.Options{Dir: dir})
	must.NoError(t, err)
	t.Cleanup(func() { s.Close() })
	a, err := auth.Open(auth.Options{Store: s, Dir: dir, Monitor: monitor.New(zerolog.Nop())})
	must.NoError(t, err)
	t.Cleanup(a.Close)
	return a
}

func TestImport(t *testing.T) {
	a := openAuthority(t)
	report, err := Import(a, Files{Passwords: []byte(passwords), ACL: []byte(acl)})
	if err != nil || report.Added != 4 || len(report.Notes) != 2 {
		t.Fatalf("%+v, %v", report, err)
	}
	for _, name := range []string{"old", "pump.7"} {
		for given, want := range map[string]error{password: nil, "secret pw": auth.ErrBadCredentials} {
			if _, err := a.LoginAndWait(t.Context(), auth.Credentials{User: name, Password: []byte(given)}); !errors.Is(err, want) {
				t.Errorf("%s with %q: %v", name, given, err)
			}
		}
	}
	for _, c := range []struct {
		user, topic string
		read, write bool
	}{
		{"old", "site/1", true, true},
		{"old", "site/admin/x", false, false},
		{"old", "with space/%u", false, true},
		{"old", "with space/old", false, false},
		{"old", "own/old/x", true, true},
		{"pump.7", "own/pump.7/x", true, true},
		{"old", "100%/id", false, true},
		{"old", "public/x", false, false},
		{"by certificate", "$SYS/uptime", true, false},
		{"anonymous", "public/x", true, false},
		{"anonymous", "100%/id", false, true},
		{"anonymous", "own/anonymous/x", false, false},
	} {
		u := a.User(c.user)
		if read, write := u.MayAccessTopic(auth.Read, "/", "id", c.topic), u.MayAccessTopic(auth.Write, "/", "id", c.topic); read != c.read || write != c.write {
			t.Errorf("%+v: read %v, write %v", c, read, write)
		}
	}

	report, err = Import(a, Files{ACL: []byte("user old\ntopic other")})
	if err != nil || report.Updated != 1 {
		t.Fatalf("%+v, %v", report, err)
	}
	if u := a.User("old"); u.MayAccessTopic(auth.Read, "/", "id", "site/1") || u.MayAccessTopic(auth.Read, "/", "id", "own/old") || u.Account().PasswordHash == "" {
		t.Errorf("after a second import: %+v", u.Account())
	}
}

func TestPasswordsAloneGrantNothing(t *testing.T) {
	a := openAuthority(t)
	report, err := Import(a, Files{Passwords: []byte(passwords)})
	if err != nil || len(report.Notes) != 1 || a.User("old").MayAccessVHost("/") {
		t.Fatalf("%+v, %v", report, err)
	}
	if _, err := Import(a, Files{Passwords: []byte(passwords), Roles: []string{auth.RoleDevice}}); err != nil || !a.User("old").MayAccessVHost("/") {
		t.Fatalf("with a role: %v", err)
	}
}

func TestEncodingsAndLineEndings(t *testing.T) {
	want, _ := parseFiles(Files{Passwords: []byte(passwords), ACL: []byte(acl)})
	for name, save := range map[string]func(string) string{
		"CRLF":     strings.NewReplacer("\n", "\r\n").Replace,
		"CR":       strings.NewReplacer("\n", "\r").Replace,
		"padding":  strings.NewReplacer("\n", " \t\n\n  ", ":", " : ", "topic ", "topic\t ").Replace,
		"BOM":      func(s string) string { return "\uFEFF" + s },
		"last end": strings.TrimSpace,
		"UTF-16": func(s string) string {
			s, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
			return s
		},
	} {
		if got, err := parseFiles(Files{Passwords: []byte(save(passwords)), ACL: []byte(save(acl))}); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
}

func TestBadLineIsNamedAndNothingIsImported(t *testing.T) {
	a := openAuthority(t)
	for _, c := range []struct{ passwords, acl, want string }{
		{"x:hunter2", "", "password file, line 4: the password is not hashed"},
		{"hunter2", "", "line 4: expected a user name"},
		{"x:$hunter2$", "", "line 4: the password hash is of an unknown kind"},
		{"x:$7$101$AAAA$AAAA", "", "line 4: the password hash is malformed"},
		{"old:$6$a$b", "", `line 4: user "old" has an earlier line`},
		{"caf\xe9:$6$a$b", "", "line 4: it is not UTF-8"},
		{"", "user", "ACL file, line 11: a user name is"},
		{"", "topic", "line 11: topic filter"},
		{"", "topic reed a", `line 11: access "reed"`},
		{"", "topic configure a", `line 11: access "configure"`},
		{"", "topic read a/#/b", "line 11: topic filter \"a/#/b\": # must be the last"},
		{"", "topic read $#", "line 11"},
		{"", "topics a", "line 11: expected user, topic or pattern"},
		{"", "topic\u00a0a", `not "topic\u00a0a"`},
		{"", "name:secret", `not "name"`},
		{"", "user anonymous", "choose another name"},
	} {
		_, err := Import(a, Files{Passwords: []byte(passwords + c.passwords), ACL: []byte(acl + c.acl)})
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v: %v", c, err)
		}
	}
	if _, err := Import(a, Files{Passwords: []byte("# nobody\n")}); err == nil {
		t.Error("an import of nothing succeeded")
	}
	if !a.SetupMode() || len(a.Users()) > 0 || len(a.Roles()) != 2 {
		t.Error("a failed import left something behind")
	}
}

// FuzzParse checks that the parser finds every error, since only it knows the line number.
func FuzzParse(f *testing.F) {
	f.Add([]byte(passwords), []byte(acl))
	f.Fuzz(func(t *testing.T, passwords, acl []byte) {
		p, err := parseFiles(Files{Passwords: passwords, ACL: acl})
		if err != nil {
			return
		}
		for _, u := range p.users {
			err = errors.Join(err, (&auth.Account{Name: u.name, PasswordHash: u.hash}).Check())
			for _, rule := range u.rules {
				err = errors.Join(err, rule.Check())
			}
		}
		must.NoError(t, err)
	})
}
