package wire

import (
	"reflect"

	pb "go.etcd.io/raft/v3/raftpb"
	"pgregory.net/rapid"
)

// fill draws every field of what v points to. It goes by reflection, so a field
// that is added to a type but not to its Code method fails the round trip.
func fill[T any](t *rapid.T, v T) T {
	fillValue(t, reflect.ValueOf(v).Elem())
	return v
}

// drawVariant draws a value of any of the kinds in a table of makers.
func drawVariant[T any](t *rapid.T, makers []func() T) T {
	var blanks []T
	for _, maker := range makers {
		if maker != nil {
			blanks = append(blanks, maker())
		}
	}
	return fill(t, blanks[rapid.IntRange(0, len(blanks)-1).Draw(t, "kind")])
}

func fillValue(t *rapid.T, v reflect.Value) {
	switch p := v.Addr().Interface().(type) {
	case *Op:
		*p = drawVariant(t, newOp)
	case *Result:
		*p = drawVariant(t, newResult)
	case *Verb:
		*p = rapid.SampledFrom([]Verb{Ack, Nack, Extend, Release, Reject}).Draw(t, "verb")
	case *VersionInfo: // Only release 95f6df8 sends none.
		fillByKind(t, v)
		p.Latest = max(p.Latest, Version2)
	case **pb.Message:
		*p = drawRaft(t)
	default:
		fillByKind(t, v)
	}
}

func fillByKind(t *rapid.T, v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.Bool:
		v.SetBool(rapid.Bool().Draw(t, "flag"))
	case kind == reflect.String:
		v.SetString(rapid.String().Draw(t, "text"))
	case kind == reflect.Int:
		v.SetInt(int64(rapid.Int32Min(0).Draw(t, "count")))
	case v.CanInt():
		v.SetInt(rapid.Int64().Draw(t, "signed"))
	case v.CanUint():
		v.SetUint(rapid.Uint64().Draw(t, "unsigned"))
	case kind == reflect.Slice: // An empty one is read back as nil.
		for i := range rapid.IntRange(0, 3).Draw(t, "length") {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			fillValue(t, v.Index(i))
		}
	case kind == reflect.Struct:
		for i := range v.NumField() {
			fillValue(t, v.Field(i))
		}
		if run := v.FieldByName("Records"); run.IsValid() && run.Type() == reflect.TypeFor[Records]() {
			records := drawRecords(t)
			run.SetBytes(join(records))
			if ship, ok := v.Addr().Interface().(*Ship); ok {
				ship.Serials = append(ship.Serials, make([]Serial, len(records))...)[:len(records)]
			} else {
				v.FieldByName("Count").SetInt(int64(len(records)))
			}
		}
	default:
		t.Fatalf("teach fill to draw a %s", v.Type())
	}
}

func drawRecords(t *rapid.T) []*Record {
	records := make([]*Record, rapid.IntRange(1, 4).Draw(t, "records"))
	for i := range records {
		records[i] = fill(t, new(Record))
	}
	return records
}

func join(records []*Record) (run Records) {
	for _, r := range records {
		run = run.Append(Encode(nil, r))
	}
	return run
}

func drawRaft(t *rapid.T) *pb.Message {
	number := func() *uint64 { return fill(t, new(uint64)) }
	data := func() []byte { return *fill(t, new([]byte)) }
	m := &pb.Message{
		Type: rapid.SampledFrom([]pb.MessageType{pb.MsgSnap, pb.MsgApp, pb.MsgVoteResp}).Draw(t, "type").Enum(),
		From: number(), To: number(), Term: number(), LogTerm: number(), Index: number(), Commit: number(),
		RejectHint: number(), Reject: fill(t, new(bool)), Context: data(),
	}
	for range rapid.IntRange(0, 2).Draw(t, "entries") {
		entryType := rapid.SampledFrom([]pb.EntryType{pb.EntryNormal, pb.EntryConfChangeV2}).Draw(t, "entry type")
		m.Entries = append(m.Entries, &pb.Entry{Term: number(), Index: number(), Type: entryType.Enum(), Data: data()})
	}
	if m.GetType() == pb.MsgSnap {
		m.Snapshot = &pb.Snapshot{Data: data(), Metadata: &pb.SnapshotMetadata{
			Index: number(), Term: number(),
			ConfState: &pb.ConfState{Voters: *fill(t, new([]uint64)), Learners: *fill(t, new([]uint64))},
		}}
	}
	return m
}
