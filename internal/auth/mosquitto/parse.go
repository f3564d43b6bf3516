package mosquitto

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/textfile"
)

// parsedUser is one user's entries from both files.
type parsedUser struct {
	name, hash string
	rules      []auth.Rule
}

// parsedFiles is the content of both files.
type parsedFiles struct {
	users     []*parsedUser
	byName    map[string]*parsedUser
	anonymous []auth.Rule
	patterns  []auth.Rule
	// section receives the ACL file's topic lines.
	section *[]auth.Rule
}

func parseFiles(files Files) (*parsedFiles, error) {
	p := &parsedFiles{byName: map[string]*parsedUser{}}
	p.section = &p.anonymous
	if err := forEachLine("password file", files.Passwords, p.parsePasswordLine); err != nil {
		return nil, err
	}
	if err := forEachLine("ACL file", files.ACL, p.parseACLLine); err != nil {
		return nil, err
	}
	if len(p.users) == 0 && len(p.anonymous) == 0 {
		return nil, errors.New("the files name no user")
	}
	return p, nil
}

var lineEndingReplacer = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// forEachLine calls visit with each trimmed line that is neither blank nor a
// comment.
func forEachLine(file string, content []byte, visit func(line string) error) error {
	number := 0
	for line := range strings.Lines(lineEndingReplacer.Replace(string(textfile.Decode(content)))) {
		number++
		var err error
		line = strings.TrimSpace(line)
		switch {
		case line == "" || line[0] == '#':
		case !utf8.ValidString(line) || strings.Contains(line, "\x00"):
			err = errors.New("it is not UTF-8 text")
		default:
			err = visit(line)
		}
		if err != nil {
			return fmt.Errorf("%s, line %d: %w", file, number, err)
		}
	}
	return nil
}

func (p *parsedFiles) ensureUser(name string) (*parsedUser, error) {
	if p.byName[name] == nil {
		if err := (&auth.Account{Name: name}).Check(); err != nil {
			return nil, err
		}
		p.byName[name] = &parsedUser{name: name}
		p.users = append(p.users, p.byName[name])
	}
	return p.byName[name], nil
}

// parsePasswordLine never quotes the text after the colon in an error, since it
// may be a plaintext password.
func (p *parsedFiles) parsePasswordLine(line string) error {
	name, hash, _ := strings.Cut(line, ":")
	name, hash = strings.TrimSpace(name), strings.TrimSpace(hash)
	if hash == "" {
		return errors.New("expected a user name, a colon and a password hash")
	}
	if hash[0] != '$' {
		return errors.New("the password is not hashed: run mosquitto_passwd -U on a file of plain passwords")
	}
	u, err := p.ensureUser(name)
	if err != nil {
		return err
	}
	if u.hash != "" {
		return fmt.Errorf("user %q has an earlier line too", name)
	}
	u.hash = hash
	return (&auth.Account{Name: name, PasswordHash: hash}).Check()
}

var (
	escapeTopic   = strings.NewReplacer("%", "%%")
	escapePattern = strings.NewReplacer("%u", "%u", "%c", "%c", "%", "%%")
)

func (p *parsedFiles) parseACLLine(line string) error {
	keyword, rest := cutWord(line)
	switch keyword {
	case "user":
		u, err := p.ensureUser(rest)
		if err == nil {
			p.section = &u.rules
		}
		return err
	case "topic": // where %u and %c are plain text
		return addRule(p.section, rest, escapeTopic)
	case "pattern":
		return addRule(&p.patterns, rest, escapePattern)
	}
	keyword, _, _ = strings.Cut(keyword, ":") // do not quote a hash if this is a password file
	return fmt.Errorf("expected user, topic or pattern, not %+.32q", keyword)
}

// addRule parses "[read|write|readwrite|deny] filter". The filter can contain
// spaces only if the access word is present.
func addRule(rules *[]auth.Rule, text string, escape *strings.Replacer) error {
	rule := auth.Rule{VHost: auth.DefaultVHost, Access: auth.ReadWrite}
	access, filter := cutWord(text)
	switch {
	case filter == "":
		filter = access
	case access == "deny":
		rule.Deny = true
	case rule.Access.UnmarshalText([]byte(access)) != nil || rule.Access == auth.Configure:
		return fmt.Errorf("access %q is none of read, write, readwrite and deny", access)
	}
	if filter == auth.DollarTopics {
		return fmt.Errorf("%q is not an MQTT filter", filter)
	}
	rule.Filter = escape.Replace(filter)
	*rules = append(*rules, rule)
	return rule.Check()
}

func cutWord(text string) (word, rest string) {
	if i := strings.IndexAny(text, " \t"); i >= 0 {
		return text[:i], strings.TrimSpace(text[i:])
	}
	return text, ""
}
