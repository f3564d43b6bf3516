package management

import (
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/wrenmq/wrenmq/server/management/api"
)

// listSource is a collection to which RabbitMQ's filter, sort, page and columns
// parameters apply. Rows must be cheap to produce; describe is called only for the
// rows that are sent, unless sorting needs it.
type listSource[R any] struct {
	rows    iter.Seq[R]
	getName func(R) string
	// describe returns nil if the row's object no longer exists.
	describe func(R) any
	// sortKeyFuncs, if not nil, has the only sortable fields, and "name" is the default.
	// If nil, any JSON field is sortable, at the cost of describing every row.
	sortKeyFuncs map[string]func(R) sortKey
}

type sortKey struct {
	number float64
	text   string
}

type sortableRow[R any] struct {
	row  R
	key  sortKey
	name string
}

// sendList sends a slice whose items are their own JSON representation.
func sendList[T any](c *requestContext, items []T, name func(T) string) error {
	return listSource[T]{rows: slices.Values(items), getName: name, describe: func(item T) any { return item }}.send(c)
}

const defaultPageSize, maxPageSize = 100, 500

func (l listSource[R]) send(c *requestContext) error {
	page, pageErr := c.parseIntParam("page", 0, 1, math.MaxInt32/maxPageSize)
	pageSize, sizeErr := c.parseIntParam("page_size", defaultPageSize, 1, maxPageSize)
	if err := cmp.Or(pageErr, sizeErr); err != nil {
		return &api.Error{Status: http.StatusBadRequest, Kind: "invalid_pagination_parameters", Reason: err.Error()}
	}
	matchesName, filterErr := c.parseNameFilter()
	key, sortErr := l.findSortKeyFunc(c.query.Get("sort"))
	if err := cmp.Or(filterErr, sortErr); err != nil {
		return err
	}
	rowLimit := math.MaxInt / 2
	if page > 0 {
		rowLimit = page * pageSize
	}
	rows, filteredCount, totalCount := l.selectTopRows(rowLimit, matchesName, key, c.getBoolParam("sort_reverse"))

	if page == 0 {
		out := jsonArrayWriter{requestContext: c}
		for item := range l.describeRows(c, rows) {
			if err := out.writeItem(item); err != nil {
				return err
			}
		}
		return out.close()
	}
	pageCount := (filteredCount + pageSize - 1) / pageSize
	if page > max(pageCount, 1) {
		return &api.Error{Status: http.StatusBadRequest, Kind: "page_out_of_range", Reason: fmt.Sprintf("page %d exceeds the page count of %d", page, pageCount)}
	}
	items := emptyIfNil(slices.Collect(l.describeRows(c, rows[(page-1)*pageSize:])))
	return c.sendJSON(api.Page[any]{
		Items: items, ItemCount: len(items), FilteredCount: filteredCount, TotalCount: totalCount,
		Page: page, PageCount: pageCount, PageSize: pageSize,
	})
}

// selectTopRows returns the first rowLimit matching rows in sort order. It holds at
// most 2*rowLimit rows in memory.
func (l listSource[R]) selectTopRows(rowLimit int, matchesName func(string) bool, key func(R) sortKey, reverse bool) (rows []sortableRow[R], filteredCount, totalCount int) {
	compare := func(a, b sortableRow[R]) int {
		if reverse {
			a, b = b, a
		}
		if order := cmp.Or(cmp.Compare(a.key.number, b.key.number), strings.Compare(a.key.text, b.key.text)); order != 0 {
			return order
		}
		return strings.Compare(a.name, b.name)
	}
	isTruncated := false
	sortAndTruncate := func() {
		slices.SortFunc(rows, compare)
		rows, isTruncated = rows[:min(rowLimit, len(rows))], true
	}
	for row := range l.rows {
		r := sortableRow[R]{row, sortKey{number: float64(totalCount)}, l.getName(row)}
		totalCount++
		if !matchesName(r.name) {
			continue
		}
		filteredCount++
		if key != nil {
			r.key = key(row)
		}
		if isTruncated && compare(r, rows[rowLimit-1]) > 0 {
			continue
		}
		rows = append(rows, r)
		if len(rows) == 2*rowLimit {
			sortAndTruncate()
		}
	}
	sortAndTruncate()
	return rows, filteredCount, totalCount
}

// findSortKeyFunc returns the key function for field, or nil to keep the source order.
func (l listSource[R]) findSortKeyFunc(field string) (func(R) sortKey, error) {
	if l.sortKeyFuncs != nil {
		if key := l.sortKeyFuncs[cmp.Or(field, "name")]; key != nil {
			return key, nil
		}
		return nil, fmt.Errorf("this list cannot be sorted by %q", field)
	}
	if field == "" {
		return nil, nil
	}
	return func(row R) sortKey {
		value, _ := lookupPath(toGenericJSON(l.describe(row)), field)
		if number, ok := value.(json.Number); ok {
			n, _ := number.Float64() // value was marshalled from a Go number
			return sortKey{number: n}
		}
		return sortKey{math.Inf(-1), fmt.Sprint(value)}
	}, nil
}

func (l listSource[R]) describeRows(c *requestContext, rows []sortableRow[R]) iter.Seq[any] {
	return func(yield func(any) bool) {
		for _, r := range rows {
			if item := l.describe(r.row); item != nil && !yield(c.selectColumns(item)) {
				return
			}
		}
	}
}

// parseNameFilter returns the predicate for the name parameter. It is
// case-insensitive, as in RabbitMQ.
func (c *requestContext) parseNameFilter() (func(string) bool, error) {
	name := c.query.Get("name")
	if name == "" {
		return func(string) bool { return true }, nil
	}
	if !c.getBoolParam("use_regex") {
		name = strings.ToLower(name)
		return func(s string) bool { return strings.Contains(strings.ToLower(s), name) }, nil
	}
	pattern, err := regexp.Compile("(?i)" + name)
	if err != nil {
		return nil, fmt.Errorf("name %.80q is not a valid regular expression: %w", name, err)
	}
	return pattern.MatchString, nil
}

// selectColumns returns the fields of item that the columns parameter lists, or item
// itself without that parameter.
func (c *requestContext) selectColumns(item any) any {
	names := c.query.Get("columns")
	if names == "" {
		return item
	}
	allFields, selected := toGenericJSON(item), jsonObject{}
	for path := range strings.SplitSeq(names, ",") {
		value, ok := lookupPath(allFields, path)
		if !ok {
			continue
		}
		parent, segments := selected, strings.Split(path, ".")
		for _, segment := range segments[:len(segments)-1] {
			if parent[segment] == nil {
				parent[segment] = jsonObject{}
			}
			parent = parent[segment].(jsonObject)
		}
		parent[segments[len(segments)-1]] = value
	}
	return selected
}

// toGenericJSON converts item to maps, slices and scalars by a JSON round trip.
func toGenericJSON(item any) (value any) {
	text, _ := json.Marshal(item) // no response type fails to marshal
	decoder := json.NewDecoder(strings.NewReader(string(text)))
	decoder.UseNumber()
	_ = decoder.Decode(&value)
	return value
}

// lookupPath returns the value at a dot-separated path of JSON keys.
func lookupPath(value any, path string) (_ any, ok bool) {
	for segment := range strings.SplitSeq(path, ".") {
		fields, _ := value.(jsonObject)
		value, ok = fields[segment]
		if !ok {
			return nil, false
		}
	}
	return value, true
}
