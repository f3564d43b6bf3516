// Package wrenmq_test checks the rules of docs/architecture.md that span packages.
package wrenmq_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/wrenmq/wrenmq/internal/must"
)

const modulePrefix = "github.com/wrenmq/wrenmq/"

// layers lists the directories from top to bottom. A package may import packages of its
// own directory and of lower layers only.
var layers = [][]string{
	{"interop", "deploy", "examples", "firmware-sim"},
	{"cmd"},
	{"server"},
	{"mqtt", "amqp"},
	{"bridge"},
	{"session"},
	{"retained"},
	{"broker"},
	{"topictrie", "websocket"},
	{"internal"},
}

// forbiddenImports are further rules. Both sides are prefixes of package paths.
var forbiddenImports = []struct{ importers, imports []string }{
	// A front end reaches the store only through broker and internal/frontend.
	{[]string{"mqtt", "amqp"}, []string{"internal/store", "internal/watchdog"}},
	{[]string{"broker", "session", "retained", "internal/frontend"}, []string{"internal/codec"}},
}

// listImports returns the imports of each package's source files on all platforms, with
// this module's paths relative to its root.
func listImports(t *testing.T) map[string][]string {
	imports := map[string][]string{}
	must.NoError(t, filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		directory := filepath.ToSlash(filepath.Dir(path))
		for _, spec := range file.Imports {
			imports[directory] = append(imports[directory], must.Get(strconv.Unquote(spec.Path.Value)))
		}
		return nil
	}))
	return imports
}

func isUnder(path string, directories ...string) bool {
	return slices.ContainsFunc(directories, func(directory string) bool { return strings.HasPrefix(path+"/", directory+"/") })
}

func findLayer(t *testing.T, path string) int {
	index := slices.IndexFunc(layers, func(directories []string) bool { return isUnder(path, directories...) })
	if index < 0 {
		t.Fatalf("package %s is in no layer", path)
	}
	return index
}

func TestImportsPointDown(t *testing.T) {
	for importer, imports := range listImports(t) {
		topDirectory, _, _ := strings.Cut(importer, "/")
		for _, path := range imports {
			if strings.HasPrefix(path, "github.com/dgraph-io/badger") && !isUnder(importer, "internal/store/checkpoint") {
				t.Errorf("%s imports Badger, which only internal/store/checkpoint may", importer)
			}
			imported, isOwn := strings.CutPrefix(path, modulePrefix)
			if !isOwn {
				continue
			}
			if !isUnder(imported, topDirectory) && findLayer(t, imported) <= findLayer(t, importer) {
				t.Errorf("%s imports %s, which is not in a lower layer", importer, imported)
			}
			for _, rule := range forbiddenImports {
				if isUnder(importer, rule.importers...) && isUnder(imported, rule.imports...) {
					t.Errorf("%s imports %s, but %v must not import %v", importer, imported, rule.importers, rule.imports)
				}
			}
		}
	}
}
