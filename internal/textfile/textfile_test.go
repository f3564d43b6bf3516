package textfile

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

func TestPassword(t *testing.T) {
	for content, expected := range map[string]string{
		"":                             "",
		"é":                            "é",
		" a b \n":                      " a b ",
		"\xE9\r\n":                     "\xE9",
		"\uFEFFé\r\n\r\n":              "é",
		"\xFF\xFE\xE9\x00\r\x00\n\x00": "é",
		"\xFE\xFF\x00p\x00\xE9\x00\n":  "pé",
	} {
		must.Equal(t, Password([]byte(content)), expected)
	}
}

func TestJoinedPEMFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "chain.pem")
	must.Do(os.WriteFile(path, []byte("\uFEFFleaf\n\uFEFFissuer\n"), 0o600))
	must.Equal(t, string(must.Get(ReadPEM(path))), "leaf\nissuer\n")
}
