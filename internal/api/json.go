package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
)

// Marshal is json.Marshal without the escapes meant for HTML, which would make
// some text six times as long.
func Marshal[T any](v T) ([]byte, error) {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	err := enc.Encode(v)
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n")), err
}

// MustMarshal encodes one of detq's own types, which cannot fail.
func MustMarshal[T any](v T) []byte {
	data, err := Marshal(v)
	if err != nil {
		panic(fmt.Sprintf("api: encode %T: %v", v, err))
	}
	return data
}

// Unmarshal reads a client's JSON object into a request. An empty input leaves
// every field at its default; an unknown field is refused.
func Unmarshal[T any](data []byte, into *T) *Error {
	if len(bytes.TrimSpace(data)) == 0 {
		return nil
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.DisallowUnknownFields()
	err := dec.Decode(into)
	if err == nil {
		if _, err := dec.Token(); !errors.Is(err, io.EOF) {
			return BadRequest.Errorf("the request has more after its JSON object; send one object")
		}
		return nil
	}
	fields := strings.Join(fieldNames(reflect.TypeFor[T]()), ", ")
	if name, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return BadRequest.Errorf("the request has an unknown field %s; its fields are %s", clip(name), fields)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return BadRequest.Errorf("the field %s cannot be a JSON %s; give %s",
			Quote(wrong.Field), clip(wrong.Value), describeType(wrong.Type))
	}
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal
	}
	return BadRequest.Errorf("the request is not a valid JSON object (%s); send an object with any of the fields %s",
		clip(strings.TrimPrefix(err.Error(), "json: ")), fields)
}

func fieldNames(t reflect.Type) []string {
	var names []string
	for field := range t.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "-" && name != "" {
			names = append(names, name)
		}
	}
	return names
}

func describeType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "a list"
	case reflect.Map, reflect.Struct:
		return "an object"
	default:
		return "a whole number"
	}
}
