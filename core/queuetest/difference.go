package queuetest

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"

	"github.com/detq/detq/core/internal/queue"
)

// This file reads a queue's unexported fields by reflection. A new field is thus compared without a change here.

// unreplicated has the fields in which replicas may differ, each under the name of its struct.
var unreplicated = map[[2]string]bool{
	{"Queue", "Marks"}:            true,
	{"Queue", "published"}:        true,
	{"group", "activity"}:         true,
	{"group", "queue"}:            true, // It only leads back to the queue.
	{"lane", "queue"}:             true,
	{"lane", "group"}:             true,
	{"lane", "config"}:            true,
	{"Queue", "messageIDs"}:       true, // Version 1 does not store where the parts of a dedup table begin. See [problemWithSnapshot].
	{"Queue", "answers"}:          true,
	{"Queue", "decisions"}:        true,
	{"Queue", "closedProducers"}:  true,
	{"delayTable", "byKey"}:       true, // Each replica numbers the parts for itself.
	{"delayTable", "byNumber"}:    true,
	{"delayTable", "freeNumbers"}: true,
	{"groupIndex", "touched"}:     true, // It is empty, and only keeps its capacity.
	{"delayPart", "number"}:       true,
	{"delayPart", "counted"}:      true,
	{"producers", "ranks"}:        true, // Only the order of the producers is replicated.
	{"producers", "last"}:         true,
}

func stateOf(q *queue.Queue) reflect.Value { return reflect.ValueOf(q).Elem() }

// firstDifference returns the path to the first field in which two values differ, with both of its values. It returns "" if they are alike.
func firstDifference(got, want reflect.Value) string {
	switch kind := got.Kind(); {
	case kind != want.Kind() || kind != reflect.Invalid && got.Type() != want.Type():
		return fmt.Sprintf(" is %v, not %v", got, want)
	case kind == reflect.Invalid, got.Type().Name() == "rank": // Each replica ranks its producers with numbers of its own.
		return ""
	case kind == reflect.Pointer || kind == reflect.Interface:
		return firstDifference(got.Elem(), want.Elem())
	case kind == reflect.Struct && strings.HasSuffix(got.Type().PkgPath(), "/btree") && got.FieldByName("root").IsValid():
		return differenceOfTrees(got, want)
	case kind == reflect.Struct:
		return differenceOfStructs(got, want)
	case kind == reflect.Slice || kind == reflect.Array:
		return differenceOfSlices(got, want)
	case !got.Equal(want):
		return fmt.Sprintf(" is %v, not %v", got, want)
	default:
		return ""
	}
}

func differenceOfStructs(got, want reflect.Value) string {
	for i := range got.NumField() {
		field := got.Field(i)
		if (field.CanInt() || field.CanUint()) && field.Equal(want.Field(i)) {
			continue // Most fields are equal numbers, and looking up their names would take most of the time.
		}
		name := got.Type().Field(i).Name
		if unreplicated[[2]string{got.Type().Name(), name}] {
			continue
		}
		if difference := firstDifference(field, want.Field(i)); difference != "" {
			return "." + name + difference
		}
	}
	return ""
}

func differenceOfSlices(got, want reflect.Value) string {
	if got.Kind() == reflect.Slice && got.Type().Elem().Kind() == reflect.Uint8 && bytes.Equal(got.Bytes(), want.Bytes()) {
		return ""
	}
	return differenceOfLists(got.Len(), want.Len(), got.Index, want.Index)
}

// differenceOfTrees compares the items of two B-trees. How they are spread over the nodes is no part of a state.
func differenceOfTrees(got, want reflect.Value) string {
	gotItems, wantItems := itemsOf(got), itemsOf(want)
	return differenceOfLists(len(gotItems), len(wantItems),
		func(i int) reflect.Value { return gotItems[i] },
		func(i int) reflect.Value { return wantItems[i] })
}

func differenceOfLists(gotCount, wantCount int, got, want func(int) reflect.Value) string {
	if gotCount != wantCount {
		return fmt.Sprintf(" has %d items, not %d", gotCount, wantCount)
	}
	for i := range gotCount {
		if difference := firstDifference(got(i), want(i)); difference != "" {
			return fmt.Sprintf("[%d]%s", i, difference)
		}
	}
	return ""
}

// itemsOf returns the items of a B-tree, in order.
func itemsOf(tree reflect.Value) []reflect.Value { return appendItems(nil, tree.FieldByName("root")) }

func appendItems(items []reflect.Value, node reflect.Value) []reflect.Value {
	if node.IsNil() {
		return items
	}
	own := node.Elem().FieldByName("items")
	children := node.Elem().FieldByName("children")
	for i := range own.Len() + 1 {
		if !children.IsNil() {
			items = appendItems(items, children.Elem().Index(i))
		}
		if i < own.Len() {
			items = append(items, own.Index(i))
		}
	}
	return items
}
