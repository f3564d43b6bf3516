package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/wrenmq/wrenmq/server/management/api"
)

// escapeNonPrintable escapes control characters and invalid UTF-8, which a terminal
// could interpret.
func escapeNonPrintable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(text[:size])
		} else {
			out.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		}
		text = text[size:]
	}
	return out.String()
}

// escapeNonPrintableJSON is escapeNonPrintable for JSON, whose encoder escapes only
// ASCII control characters.
func escapeNonPrintableJSON(text []byte) []byte {
	out := make([]byte, 0, len(text))
	for _, r := range string(text) {
		if r == '\n' || unicode.IsGraphic(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}

func writeJSON(w io.Writer, value any) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err == nil {
		_, err = w.Write(append(escapeNonPrintableJSON(text), '\n'))
	}
	return err
}

// printResult prints one line to standard output.
func (r invocation) printResult(format string, values ...any) {
	fmt.Fprintln(r.OutOrStdout(), escapeNonPrintable(fmt.Sprintf(format, values...)))
}

// printNotice prints one line to standard error.
func (r invocation) printNotice(format string, values ...any) {
	fmt.Fprintln(r.ErrOrStderr(), escapeNonPrintable(fmt.Sprintf(format, values...)))
}

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// table aligns rows of cells.
type table struct{ *tabwriter.Writer }

func (r invocation) newTable() table {
	return table{tabwriter.NewWriter(r.OutOrStdout(), 0, 0, 2, ' ', 0)}
}

func (t table) addRow(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		texts[i] = cmp.Or(escapeNonPrintable(fmt.Sprint(cell)), "-")
	}
	fmt.Fprintln(t, strings.Join(texts, "\t"))
}

// fetchAndPrint sends a request, and prints the response as JSON with --json and
// otherwise through fillTable.
func fetchAndPrint[T any](r invocation, request apiRequest, fillTable func(table, T)) error {
	var text json.RawMessage
	if err := r.fetchJSON(request, &text); err != nil {
		return err
	}
	if r.getBoolFlag("json") {
		return writeJSON(r.OutOrStdout(), text)
	}
	var response T
	if err := json.NewDecoder(bytes.NewReader(text)).Decode(&response); err != nil {
		return err
	}
	t := r.newTable()
	fillTable(t, response)
	return t.Flush()
}

// withListFlags adds the flags that fetchAndPrintList reads.
func withListFlags(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().String("name", "", "show only entries whose name contains this `text`")
	cmd.Flags().Bool("all", false, "show more than the first 100, as --json does")
	return withJSONFlag(cmd)
}

// fetchAndPrintList prints a list resource. header has the space-separated column
// names, and emptyNotice is printed if there are no rows.
func fetchAndPrintList[T any](r invocation, request apiRequest, emptyNotice, header string, getCells func(T) []any) error {
	addRows := func(t table, items []T) {
		if len(items) == 0 {
			r.printNotice("%s", emptyNotice)
			return
		}
		fmt.Fprintln(t, strings.ReplaceAll(header, " ", "\t"))
		for _, item := range items {
			t.addRow(getCells(item)...)
		}
	}
	if name := r.getStringFlag("name"); name != "" {
		request.query.Set("name", name)
		emptyNotice = "Nothing matches."
	}
	if r.getBoolFlag("json") || r.getBoolFlag("all") {
		return fetchAndPrint(r, request, addRows)
	}
	request.query.Set("page", "1")
	var page api.Page[T]
	err := fetchAndPrint(r, request, func(t table, p api.Page[T]) {
		page = p
		addRows(t, p.Items)
	})
	if page.PageCount > 1 {
		r.printNotice("The first %d of %s: narrow them with --name, or show them with --all.", page.ItemCount, formatCount(page.FilteredCount))
	}
	return err
}

func formatCount[N int | int64 | uint32 | uint64](n N) string { return humanize.Comma(int64(n)) }

func formatMessageCount[N int64 | uint64](n N) string {
	return formatCount(n) + choose(n == 1, " message", " messages")
}

func formatBytes[N int | int64 | uint64](n N) string { return humanize.IBytes(uint64(n)) }

func formatRelativeTime(t time.Time) string { return humanize.Time(t) }

func joinNames(names []string) string { return strings.Join(names, ", ") }

// choose returns ifTrue if condition is true, and otherwise ifFalse.
func choose(condition bool, ifTrue, ifFalse string) string {
	if condition {
		return ifTrue
	}
	return ifFalse
}
