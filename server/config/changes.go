package config

import "reflect"

// Changes returns the keys whose values differ in other. A repeated table counts as one.
func (c *Config) Changes(other *Config) []string {
	return findChangedKeys("", reflect.ValueOf(*c), reflect.ValueOf(*other))
}

func findChangedKeys(prefix string, table, other reflect.Value) (keys []string) {
	for field, value := range table.Fields() {
		switch key, otherValue := prefix+field.Tag.Get("toml"), other.FieldByIndex(field.Index); {
		case value.Kind() == reflect.Struct && field.Type != reflect.TypeFor[Duration]():
			keys = append(keys, findChangedKeys(key+".", value, otherValue)...)
		case !reflect.DeepEqual(value.Interface(), otherValue.Interface()):
			keys = append(keys, key)
		}
	}
	return keys
}
