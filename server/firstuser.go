package server

import (
	"errors"
	"fmt"
	"os"

	"github.com/wrenmq/wrenmq/internal/auth"
	"github.com/wrenmq/wrenmq/internal/textfile"
)

// These environment variables give a new broker its first user. A container cannot
// use setup mode, since its clients are not on loopback.
const (
	firstUserVariable     = "WRENMQ_FIRST_USER"
	firstPasswordVariable = "WRENMQ_FIRST_PASSWORD"
	firstFileVariable     = "WRENMQ_FIRST_PASSWORD_FILE"
)

// addFirstUser acts only in setup mode, so a restart keeps a changed password and
// the secret can be removed.
func (s *Server) addFirstUser() error {
	name, password, file := os.Getenv(firstUserVariable), os.Getenv(firstPasswordVariable), os.Getenv(firstFileVariable)
	switch {
	case !s.Users.SetupMode(), name == "" && password == "" && file == "":
		return nil
	case name == "", (password == "") == (file == ""):
		return errors.New("for a first user, set " + firstUserVariable + " and either " + firstPasswordVariable + " or " + firstFileVariable)
	case file != "":
		text, err := os.ReadFile(file)
		if err != nil {
			return fmt.Errorf("%s: %w", firstFileVariable, err)
		}
		password = textfile.Password(text)
	}
	hash, err := auth.HashPassword(password)
	if err == nil {
		err = s.Users.AddUser(auth.Account{Name: name, PasswordHash: hash, Tags: []string{auth.TagAdministrator}})
	}
	if err != nil {
		return fmt.Errorf("the first user: %w", err)
	}
	s.Monitor.Log.Info().Str("user", name).Msg("added the first user, as an administrator")
	return nil
}
