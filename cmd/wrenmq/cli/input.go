package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/wrenmq/wrenmq/internal/textfile"
)

// readUntilInterrupted abandons read when SIGINT cancels the command's context.
func (r invocation) readUntilInterrupted(read func() ([]byte, error)) ([]byte, error) {
	var text []byte
	done := make(chan error, 1)
	go func() {
		var err error
		text, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return text, err
	case <-r.Context().Done():
		return nil, errors.New("interrupted")
	}
}

// maxInputBytes is MQTT's maximum packet size, which exceeds the API's import limit.
const maxInputBytes = 256 << 20

// readFile reads the named file, or standard input if name is "-".
func (r invocation) readFile(name string) ([]byte, error) {
	source := r.InOrStdin()
	if name != "-" {
		f, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		source = f
	}
	text, err := r.readUntilInterrupted(func() ([]byte, error) { return io.ReadAll(io.LimitReader(source, maxInputBytes+1)) })
	if len(text) > maxInputBytes {
		return nil, fmt.Errorf("the input is larger than the limit of %s", formatBytes(maxInputBytes))
	}
	return text, err
}

const passwordStdinFlag = "password-stdin"

// readPassword reads a password from standard input, or prompts twice on a terminal.
func (r invocation) readPassword() (password string, err error) {
	switch {
	case r.getBoolFlag(passwordStdinFlag):
		var text []byte
		text, err = r.readFile("-")
		password = textfile.Password(text)
	case isTerminal(r.InOrStdin()):
		var confirmation string
		if password, err = r.promptPassword("Password: "); err == nil {
			confirmation, err = r.promptPassword("Again: ")
		}
		if err == nil && confirmation != password {
			err = errors.New("the passwords differ: try again")
		}
	default:
		err = errors.New("standard input is not a terminal, so there is no password prompt: pipe the password in with --" + passwordStdinFlag)
	}
	if err == nil && (password == "" || strings.Contains(password, "\n") || !utf8.ValidString(password)) {
		err = errors.New("a password is one line of UTF-8 that is not empty")
	}
	return password, err
}

func (r invocation) promptPassword(prompt string) (string, error) {
	fd := int(r.InOrStdin().(*os.File).Fd())
	state, err := term.GetState(fd)
	if err != nil {
		return "", err
	}
	fmt.Fprint(r.ErrOrStderr(), prompt)
	password, err := r.readUntilInterrupted(func() ([]byte, error) { return term.ReadPassword(fd) })
	fmt.Fprintln(r.ErrOrStderr())
	return string(password), errors.Join(err, term.Restore(fd, state))
}
