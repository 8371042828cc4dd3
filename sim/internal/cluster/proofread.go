package cluster

import (
	"bytes"
	"fmt"
	"reflect"

	"github.com/detq/detq/internal/machine"
	"github.com/detq/detq/internal/peer"
	"github.com/detq/detq/internal/wire"
)

// This file is a part of the "agreed" checker: what one node says is what another reads. A field that an encoding
// leaves out arrives as zero, which often passes for a valid value and does its harm only after further bad luck.

// proofreadsOneRunIn keeps the cost down. A wrong encoding is wrong in every run.
const proofreadsOneRunIn = 4

// newProofreader returns what encodes and decodes some of a process's packets, if this run does that at all.
// It takes the first few of each sort, and a sample of the rest.
func (c *Cluster) newProofreader() func(peer.Packet) {
	const first, thenEvery = 2, 197
	if c.Plan.Seed%proofreadsOneRunIn != 0 {
		return func(peer.Packet) {}
	}
	counts := map[packetSort]int{}
	return func(packet peer.Packet) {
		s := sortOf(packet)
		count := counts[s]
		counts[s]++
		if count >= first && count%thenEvery != 0 {
			return
		}
		frame, err := peer.ParseFrame(peer.AppendPacket(peer.StartFrame(nil, wire.LatestVersion, 0, 0, 0), packet))
		if err != nil || len(frame.Packets) != 1 {
			c.Fail(Agreed, "a %T arrives as %d packets: %v", packet, len(frame.Packets), err)
		} else if field := firstDifference(reflect.ValueOf(packet), reflect.ValueOf(frame.Packets[0])); field != "" {
			c.Fail(Agreed, "a packet does not arrive as it was sent: %T%s", packet, field)
		}
	}
}

// proofreadConfiguration does the same for a shard's configuration, which travels inside other bytes.
func (c *Cluster) proofreadConfiguration(entry machine.Applied) {
	const every = 256
	if entry.Index%every != 2 && entry.Configuration.Forced == 0 {
		return
	}
	sent := entry.Configuration
	var got peer.Configuration
	err := wire.Decode(wire.Encode(nil, &sent), &got)
	if field := firstDifference(reflect.ValueOf(sent), reflect.ValueOf(got)); err != nil || field != "" {
		c.Fail(Agreed, "a configuration is not read as it was written: %T%s, %v", sent, field, err)
	}
}

// A packetSort is a packet's type, and what it carries. The rare values of a common type are sorts of their own.
type packetSort struct {
	content reflect.Type
	variant int
}

func sortOf(packet peer.Packet) packetSort {
	switch p := packet.(type) {
	case *peer.Raft:
		return packetSort{variant: 2*int(p.Msg.GetType()) + bit(p.Msg.GetReject())}
	case *peer.Heartbeat:
		return packetSort{reflect.TypeOf(p), 4*int(p.Lifecycle) + int(p.DiskPressure)}
	case *peer.RepairChunk:
		return packetSort{reflect.TypeOf(p), bit(p.Damaged)}
	case *peer.Call:
		return packetSort{reflect.TypeOf(p.Op), 0}
	case *peer.Answer:
		if m, ok := p.Result.(*wire.Messages); ok {
			return packetSort{reflect.TypeOf(m), 8*int(m.Full) + 4*bit(m.Logged) + 2*bit(m.Ready) + bit(len(m.Messages) > 0)}
		}
		return packetSort{reflect.TypeOf(p.Result), 0}
	default:
		return packetSort{reflect.TypeOf(p), 0}
	}
}

func bit(set bool) int {
	if set {
		return 1
	}
	return 0
}

// firstDifference names an exported field in which two values differ, or returns "". Nil counts as zero, or as empty.
func firstDifference(sent, got reflect.Value) string {
	switch kind := sent.Kind(); {
	case sent.Type() != got.Type():
		return fmt.Sprintf(" is a %s, not a %s", got.Type(), sent.Type())
	case (kind == reflect.Pointer || kind == reflect.Interface) && sent.IsNil() && got.IsNil():
		return ""
	case kind == reflect.Pointer || kind == reflect.Interface:
		return firstDifference(targetOf(sent), targetOf(got))
	case kind == reflect.Struct:
		for i := range sent.NumField() {
			if !sent.Field(i).CanInterface() {
				continue
			}
			if field := firstDifference(sent.Field(i), got.Field(i)); field != "" {
				return "." + sent.Type().Field(i).Name + field
			}
		}
		return ""
	case kind == reflect.Slice:
		return firstDifferentItem(sent, got)
	case !sent.Equal(got):
		return fmt.Sprintf(" is %v, not %v", got, sent)
	default:
		return ""
	}
}

func firstDifferentItem(sent, got reflect.Value) (field string) {
	if sent.Len() != got.Len() {
		return fmt.Sprintf(" has %d items, not %d", got.Len(), sent.Len())
	}
	if sent.Type().Elem().Kind() == reflect.Uint8 && bytes.Equal(sent.Bytes(), got.Bytes()) {
		return ""
	}
	for i := 0; field == "" && i < sent.Len(); i++ {
		field = firstDifference(sent.Index(i), got.Index(i))
	}
	return field
}

// targetOf returns what a pointer or an interface refers to, or a zero value if it is nil.
func targetOf(v reflect.Value) reflect.Value {
	switch {
	case !v.IsNil():
		return v.Elem()
	case v.Kind() == reflect.Pointer:
		return reflect.Zero(v.Type().Elem())
	default:
		return v
	}
}
