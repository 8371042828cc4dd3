package api

import (
	"maps"
	"slices"

	"github.com/detq/detq/internal/wire"
)

// The NATS headers that set a message's fields. They do not travel with it as headers.
const (
	IDHeader        = "Nats-Msg-Id"
	KeyHeader       = "Detq-Key"
	PartitionHeader = "Detq-Partition"
)

// HeaderMap groups headers by name. It never returns nil.
func HeaderMap(list []wire.Header) map[string][]string {
	byName := make(map[string][]string, len(list))
	for _, h := range list {
		byName[h.Name] = append(byName[h.Name], h.Value)
	}
	return byName
}

// HeaderList flattens headers, sorted by name. One name's values keep their order.
func HeaderList(byName map[string][]string) []wire.Header {
	var list []wire.Header
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		for _, value := range byName[name] {
			list = append(list, wire.Header{Name: name, Value: value})
		}
	}
	return list
}
