package auth

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
	"github.com/wrenmq/wrenmq/internal/varint"
)

// presentCertificate returns credentials with a verified certificate. Those with
// another serial have another fingerprint.
func presentCertificate(commonName string, serial byte) Credentials {
	return Credentials{Certificate: &x509.Certificate{Raw: append([]byte(commonName), serial), Subject: pkix.Name{CommonName: commonName}}}
}

func pinCertificates(all ...Credentials) *CertificateLogin {
	login := &CertificateLogin{Enabled: true}
	for _, credentials := range all {
		login.Fingerprints = append(login.Fingerprints, Fingerprint(credentials.Certificate))
	}
	return login
}

func TestCertificateLoginIsChosenPerUser(t *testing.T) {
	f := newFixture(t, Options{})
	first, second := presentCertificate("admin", 1), presentCertificate("admin", 2)
	setLogin := func(login *CertificateLogin) {
		f.updateUser("admin", func(account *Account) { account.CertificateLogin = login })
	}
	f.addUser("admin")
	f.expectLogin(first, ErrNotAuthorized)
	f.updateUser("admin", func(account *Account) { account.PasswordHash = "" })
	f.restart()
	f.expectLogin(first, ErrNotAuthorized)

	setLogin(&CertificateLogin{Enabled: true})
	grant := f.expectLogin(second, nil)
	setLogin(pinCertificates(first))
	must.Equal(t, grant.Valid(), false)
	f.restart()
	f.expectLogin(second, ErrNotAuthorized)
	grant = f.expectLogin(first, nil)
	setLogin(pinCertificates(first, second))
	must.Equal(t, grant.Valid(), true)
	setLogin(&CertificateLogin{})
	must.Equal(t, grant.Valid(), false)
	f.expectLogin(first, ErrNotAuthorized)
}

func TestCertificatesOfDeletedUserStayRevoked(t *testing.T) {
	f := newFixture(t, Options{})
	used, unused, replacement := presentCertificate("pump", 1), presentCertificate("pump", 2), presentCertificate("pump", 3)
	must.NoError(t, f.AddUser(Account{Name: "pump"}))
	f.expectLogin(used, nil)
	for _, hash := range []string{fastHash, ""} {
		must.NoError(t, f.DeleteUser("pump"))
		f.restart()
		must.NoError(t, f.AddUser(Account{Name: "pump", PasswordHash: hash}))
		f.expectLogin(used, ErrNotAuthorized)
		f.expectLogin(unused, ErrNotAuthorized)
	}
	setLogin := func(login *CertificateLogin) error {
		return f.UpdateUser("pump", func(account *Account) error { account.CertificateLogin = login; return nil })
	}
	must.ErrorContains(t, setLogin(&CertificateLogin{Enabled: true}), "stay revoked")
	must.ErrorContains(t, setLogin(pinCertificates(used)), "stays revoked")
	must.ErrorContains(t, setLogin(&CertificateLogin{true, []string{"ab"}}), "64 hexadecimal digits")
	must.NoError(t, setLogin(pinCertificates(replacement)))
	f.expectLogin(replacement, nil)
	f.expectLogin(unused, ErrNotAuthorized)
}

func TestDeleteAndAddInOneEditRetiresName(t *testing.T) {
	f := newFixture(t, Options{})
	must.NoError(t, f.AddUser(Account{Name: "pump"}))
	must.NoError(t, f.Edit(func(e *Edit) error {
		must.Do(e.Delete("pump"))
		_, err := e.Add("pump")
		return err
	}))
	f.expectLogin(presentCertificate("pump", 1), ErrNotAuthorized)
}

func TestUserRecordsOfOlderAndNewerVersionsLoad(t *testing.T) {
	f := newFixture(t, Options{})
	storeRecord := func(name, hash string, suffix ...byte) {
		record := varint.AppendBytes(varint.AppendBytes(varint.AppendBytes(nil, name), hash), `{"later":1}`)
		must.NoError(t, f.store.Sync(f.store.Set(makeUserKey(f.allocateUserID()), append(record, suffix...))))
	}
	storeRecord("device", "")
	storeRecord("admin", fastHash)
	storeRecord("newer", fastHash, certificateLoginOn, 0, 42, 42)
	f.restart()
	f.expectLogin(presentCertificate("device", 1), nil)
	f.expectLogin(presentCertificate("admin", 1), ErrNotAuthorized)
	f.expectLogin(newCredentials("admin", password, firstAddress), nil)
	f.expectLogin(presentCertificate("newer", 1), nil)
}
